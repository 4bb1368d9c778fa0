"""One call that fits a calibrator."""

from typing import Any

from fastcal._core import IGNORE_INDEX, Classes, Data, Features, Seed, check_flag
from fastcal.calibrators.base import Calibrator
from fastcal.calibrators.groups import Multicalibration
from fastcal.calibrators.multilabel import MultilabelScaling
from fastcal.calibrators.selection import make


def calibrate(
    scores: Data,
    labels: Data,
    method: str | Calibrator = "auto",
    *,
    features: Features | None = None,
    from_logits: bool = False,
    multilabel: bool = False,
    class_dim: int | None = None,
    sample_weight: Data | None = None,
    counts: Data | None = None,
    clusters: Data | None = None,
    classes: Classes | None = None,
    ignore_index: int = IGNORE_INDEX,
    random_state: Seed = 0,
) -> Calibrator:
    """Fit a calibrator on a model's scores for rows that the model was not trained on.

    By default, cross-validation blends the methods that suit the rows, and leaves the scores as
    they are if the gain could be noise. The calibrator's ``summary()`` then says what was chosen.

    Args:
        scores: Probabilities of shape [..., C], or logits with ``from_logits``; or [N] for class 1.
        labels: Class indices or names among ``classes``, in the shape of the rows. The scalings
            also take soft labels, in the shape of the scores.
        method: One of :func:`fastcal.calibrators.names`; or a calibrator, which lends its options.
        features: A data frame, a mapping of columns, or an array or tensor [..., D]. Errors that
            depend on them are repaired too, by a :class:`~fastcal.calibrators.Multicalibration`
            that starts from ``method``. Its ``predict_proba`` takes ``features`` as well. The fit
            needs the extra ``groups``.
        from_logits: Whether scores are logits, here and when predicting.
        multilabel: Whether each class has a probability of its own, and labels of 0 or 1 in the
            scores' shape. ``method`` is then the shared map of a
            :class:`~fastcal.calibrators.MultilabelScaling`.
        class_dim: The axis of the classes, here and when predicting; by default the last.
        sample_weight: How much each row counts, as when one class was undersampled.
        counts: How many observations each row stands for, as if it were repeated so often.
        clusters: A name for each row, or for each entry of the first axis. Rows of one name, such
            as a patient's, are not independent, and share a fold.
        classes: The name of each column.
        ignore_index: Rows with this label are left out.
        random_state: A seed or a generator, for the methods that draw folds or samples.

    Returns:
        The fitted :class:`~fastcal.calibrators.Calibrator`. Use it with ``predict_proba``, keep it
        with ``save``, or append it to a model with ``to_module``.

    Raises:
        ValueError: The scores are not probabilities, a label is no class, or shapes disagree.

    Example:
        >>> calibrator = fastcal.calibrate([0.99] * 4, [1, 1, 1, 0], "temperature")
        >>> calibrator.predict_proba([0.99]).round(2)
        array([[0.25, 0.75]])
    """
    check_flag("multilabel", multilabel)
    calibrator = make(method, from_logits, random_state)
    reading: Any = {"from_logits": calibrator.from_logits, "class_dim": calibrator.class_dim}
    if multilabel and features is not None:
        raise ValueError("features cannot go with multilabel=True: calibrate each class on its own")
    if multilabel and not isinstance(calibrator, MultilabelScaling):
        calibrator = MultilabelScaling(method, random_state=random_state, **reading)
    if features is not None and not isinstance(calibrator, Multicalibration):
        calibrator = Multicalibration(method, random_state=random_state, **reading)
    by_row: Any = {} if features is None else {"features": features}
    calibrator.class_dim = calibrator.class_dim if class_dim is None else class_dim
    return calibrator.fit(
        scores,
        labels,
        sample_weight=sample_weight,
        counts=counts,
        clusters=clusters,
        classes=classes,
        ignore_index=ignore_index,
        **by_row,
    )
