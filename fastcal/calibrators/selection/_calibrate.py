"""Calibrators by name."""

from fastcal._core import IGNORE_INDEX, Data, Seed, check_choice
from fastcal.calibrators.base import ESTIMATORS, Calibrator


def names() -> list[str]:
    """Every method that :func:`fastcal.calibrate` accepts."""
    return sorted(
        name
        for name, kind in ESTIMATORS.items()
        if issubclass(kind, Calibrator) and kind._takes_scores and kind._is_method
    )


def make(method: str | Calibrator, from_logits: bool, random_state: Seed) -> Calibrator:
    """An unfitted calibrator. An instance lends its options, and any seed that it has."""
    if isinstance(method, Calibrator) and method._takes_scores:
        calibrator = method._blank()
    else:
        check_choice("method", method, names())
        calibrator = ESTIMATORS[str(method)]()
    calibrator.from_logits = from_logits or calibrator.from_logits
    if getattr(calibrator, "random_state", 0) is None:
        calibrator.random_state = random_state
    return calibrator


def calibrate(
    scores: Data,
    labels: Data,
    method: str | Calibrator = "auto",
    *,
    from_logits: bool = False,
    class_dim: int | None = None,
    sample_weight: Data | None = None,
    counts: Data | None = None,
    clusters: Data | None = None,
    classes: Data | None = None,
    ignore_index: int = IGNORE_INDEX,
    random_state: Seed = 0,
) -> Calibrator:
    """Fits a calibrator on a model's scores for rows that it was not trained on.

    Args:
        scores: Probabilities of shape [..., C], or logits with ``from_logits``; or [N] for class 1.
        labels: Class indices or names among ``classes``, in the shape of the rows.
        method: One of :func:`fastcal.calibrators.names`; or a calibrator, which lends its options.
        from_logits: Whether scores are logits, here and when predicting.
        class_dim: The axis of the classes, here and when predicting; by default the last.
        sample_weight: How much each row counts, as when one class was undersampled.
        counts: How many observations each row stands for, as if it were repeated so often.
        clusters: A name for each row, or for each entry of the first axis. Rows of one name, such
            as a patient's, are not independent, and share a fold.
        classes: The name of each column.
        ignore_index: Rows with this label are left out.
        random_state: For the methods that draw.

    Returns:
        The fitted calibrator.

    Example:
        >>> calibrator = fastcal.calibrate([0.99] * 4, [1, 1, 1, 0], "temperature")
        >>> calibrator.predict_proba([0.99]).round(2)
        array([[0.25, 0.75]])
    """
    calibrator = make(method, from_logits, random_state)
    calibrator.class_dim = calibrator.class_dim if class_dim is None else class_dim
    return calibrator.fit(
        scores,
        labels,
        sample_weight=sample_weight,
        counts=counts,
        clusters=clusters,
        classes=classes,
        ignore_index=ignore_index,
    )
