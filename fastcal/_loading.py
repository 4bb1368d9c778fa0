"""Opens what an estimator's ``save`` wrote."""

import os
from typing import Any

from fastcal._core import load_content
from fastcal.calibrators import CALIBRATOR_KIND, unpack_estimator
from fastcal.training import TABULAR_KIND, TabularClassifier, unpack_tabular


def load(path: str | os.PathLike[str]) -> Any:
    """Returns the fitted estimator that was saved in a file. No code in the file is run.

    Args:
        path: A file that the ``save`` of a calibrator or a ``TabularClassifier`` wrote.

    Returns:
        The estimator, ready to predict.

    Raises:
        ValueError: The file is damaged, was not saved by fastcal, or is from a newer version.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fastcal.calibrate([0.2, 0.8], [0, 1], "identity").save(f"{folder}/model.fastcal")
        ...     fastcal.load(f"{folder}/model.fastcal").predict_proba([0.25])
        array([[0.75, 0.25]])
    """
    kind, content = load_content(path, CALIBRATOR_KIND, TABULAR_KIND)
    try:
        if kind == CALIBRATOR_KIND:
            return unpack_estimator(content)
        return unpack_tabular(TabularClassifier, content)
    except (AttributeError, KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged or from a newer fastcal: {error}") from error
