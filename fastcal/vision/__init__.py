"""Image classifiers built on torchvision. Needs the extra ``vision``."""

try:
    import torchvision as _torchvision
except ModuleNotFoundError as _error:
    if _error.name != "torchvision":
        raise
    raise ModuleNotFoundError(
        "fastcal.vision needs torchvision. Install fastcal with its extra 'vision': "
        'pip install ".[vision]" in its source folder',
        name="torchvision",
    ) from None

from fastcal.vision._replace_head import replace_head
from fastcal.vision._resnet import ResNet50Features

__all__ = ["ResNet50Features", "replace_head"]
