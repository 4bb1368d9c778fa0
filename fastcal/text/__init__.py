"""Text classifiers built on transformers. Needs the extra ``text``."""

try:
    import transformers as _transformers
except ModuleNotFoundError as _error:
    if _error.name != "transformers":
        raise
    raise ModuleNotFoundError(
        "fastcal.text needs transformers. Install fastcal with its extra 'text': "
        'pip install ".[text]" in its source folder',
        name="transformers",
    ) from None

from fastcal.text._bert import BertFeatures

__all__ = ["BertFeatures"]
