"""Opens what an estimator's ``save`` wrote."""

import os
from typing import Any

from fastcal._core import load_content
from fastcal.calibrators import CALIBRATOR_KIND, unpack_estimator
from fastcal.training import TABULAR_KIND, TabularClassifier, unpack_tabular


def load(path: str | os.PathLike[str]) -> Any:
    """Gives back the fitted estimator that was saved at ``path``. No code in the file is run.

    Raises:
        ValueError: The file is damaged, was not saved by fastcal, or is from a newer version.
    """
    kind, content = load_content(path, CALIBRATOR_KIND, TABULAR_KIND)
    try:
        if kind == CALIBRATOR_KIND:
            return unpack_estimator(content)
        return unpack_tabular(TabularClassifier, content)
    except (AttributeError, KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged or from a newer fastcal: {error}") from error
