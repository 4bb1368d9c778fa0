"""The interface that every calibrator shares."""

import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from typing_extensions import Self

from fastcal._core import (
    IGNORE_INDEX,
    Array,
    Classes,
    Data,
    LateProgress,
    Predictions,
    check_choice,
    check_devices,
    check_flag,
    check_has_rows,
    check_integer,
    in_kind,
    one_per_row,
    plain_torch,
    read_names,
    read_scores,
    read_weights,
    to_host,
    warn_caller,
    with_labels,
    write_bytes,
)
from fastcal.calibrators.base._estimator import Estimator
from fastcal.calibrators.base._misuse import (
    are_unlike_probs,
    refuse_probs_as_logits,
    refuse_scorer_of_sorted_classes,
)
from fastcal.calibrators.base._modules import Calibration
from fastcal.calibrators.base._scores import has_masks
from fastcal.calibrators.base._weights import as_counts
from fastcal.metrics import with_stats

# The NLL shows which rows are valid, and the rest give a Newton step on the temperature.
FIT_STATS = ("nll", "mean", "variance", "margin")


def _column_names(scores: object) -> list[str] | None:
    columns = list(getattr(scores, "columns", ()))
    return columns if columns and all(isinstance(name, str) for name in columns) else None


def _is_vector(scores: Data, rows: Predictions) -> bool:
    """Whether each row came as one score, that of class 1."""
    return rows.classes == 2 and math.prod(np.shape(scores)) == math.prod(rows.shape)


def _class_array(names: list[Any] | None, count: int) -> Array:
    if names is None:
        return np.arange(count)
    kinds = set(map(type, names))
    if len(kinds) == 1 and (kinds <= {bool, int, float, str} or isinstance(names[0], np.generic)):
        return np.array(names)
    return np.fromiter(names, object)


def _plain_name(name: object) -> object:
    """Stands in JSON for a class name such as a NumPy number or a date."""
    return name.item() if isinstance(name, np.number | np.bool_) else str(name)


@dataclass(kw_only=True, eq=False, repr=False)
class Calibrator(ClassifierMixin, Estimator):
    """The base of all calibrators: scikit-learn classifiers whose input is a model's scores.

    Args:
        from_logits: Whether scores are logits rather than probabilities.
        class_dim: The axis of the classes; by default the last.

    Attributes:
        classes_: The label of each column of ``predict_proba``.
    """

    from_logits: bool = False
    class_dim: int | None = None

    _saved: ClassVar[tuple[str, ...]] = (
        "classes_",
        "_from_logits_",
        "_class_dim_",
        "_masks_",
        "_source_",
        "_refuses_probs_",
    )
    _refuses_probs_ = False
    # Calibrators that were saved without an axis get this one.
    _class_dim_ = cast("int | None", None)
    _input_name: ClassVar[str] = "scores"
    _takes_scores: ClassVar[bool] = True
    _vector_classes: ClassVar[int | None] = 2  # With so many, a row may be a single score.
    _is_method: ClassVar[bool] = True  # False keeps it out of `names()`, as for parts of `Auto`.
    # Unless this is set, `_fit` gets the rows on the CPU, and may widen them all at once.
    _fits_in_chunks: ClassVar[bool] = False
    _takes_soft_labels: ClassVar[bool] = False  # They reach `_fit` as weighted rows.
    # scikit-learn would take any argument not called X or y for metadata.
    __metadata_request__fit: ClassVar = {"scores": UNUSED, "labels": UNUSED}
    __metadata_request__predict: ClassVar = {"scores": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"scores": UNUSED}

    # A method gives `_fit` and `_map`. One that reads something other than scores also replaces
    # `_read`, `_checked` and `_module`.
    def _fit(self, examples: Predictions) -> list[Warning] | None:
        """Checks the options, sets the fitted attributes, and returns what to warn of."""
        raise NotImplementedError

    def _map(self) -> nn.Module:
        """Returns a module from `Scores` to probabilities [N, C], with no branch on values."""
        raise NotImplementedError

    def _keeps_argmax(self) -> bool:
        return False

    def _changes_nothing(self) -> bool:
        return False

    def _read(self, scores: Data, labels: Data | None, class_dim: int | None) -> Predictions:
        """Parses the input of a fit or, without labels, of a prediction."""
        from_logits = self._from_logits_ if labels is None else self.from_logits
        rows = read_scores("scores", scores, from_logits, class_dim, labels)
        if labels is None and rows.classes != len(self.classes_):
            is_vector = _is_vector(scores, rows)
            raise ValueError(
                f"scores must have the {len(self.classes_)} classes of the fit, got "
                + ("one score for each row, which means 2" if is_vector else f"{rows.classes}")
            )
        return rows

    def _checked(self, rows: Predictions) -> Predictions:
        """Refuses values that are not valid. The same read starts the fit of a temperature."""
        return with_stats(rows, FIT_STATS if rows.from_logits else FIT_STATS[:1], "scores")

    def _module(self, log: bool) -> Calibration:
        return Calibration(
            self._map(),
            len(self.classes_),
            from_logits=self._from_logits_,
            masks=self._masks_,
            keeps_argmax=self._keeps_argmax(),
            keeps_zeros=self._changes_nothing(),
            log=log,
        )

    def _note_input(self, rows: Predictions, class_dim: int | None) -> None:
        """Keeps what later scores must be like."""
        self.classes_ = _class_array(rows.names, rows.classes)
        self.n_features_in_ = rows.classes if self._takes_scores else rows.scores.shape[-1]
        if class_dim is not None:  # The last axis of sequences is also that of a single step.
            class_dim = -1 if class_dim == len(rows.shape) > 1 else int(class_dim)
        self._from_logits_, self._class_dim_ = rows.from_logits, class_dim

    def _note_form(self, scores: Data, rows: Predictions) -> None:
        """Keeps what tells a mistaken input from the caller's own scores."""
        if rows.from_logits and self._takes_scores:
            self._refuses_probs_ = are_unlike_probs(rows, _is_vector(scores, rows))
        self._note_columns(scores)

    def _note_columns(self, scores: Data) -> None:
        if columns := _column_names(scores):
            self.feature_names_in_ = np.array(columns, dtype=object)

    def _refuse_probs(self, scores: Data, rows: Predictions) -> None:
        refuse_probs_as_logits(rows, _is_vector(scores, rows))

    def _fit_rows(self, rows: Predictions, class_dim: int | None = None) -> list[Warning]:
        """Fits on checked rows whose weights are counts, and returns what to warn of."""
        self._note_input(rows, class_dim)
        self._masks_ = has_masks(rows)
        return self._fit(rows if self._fits_in_chunks else rows.on_host()) or []

    @plain_torch()
    def fit(
        self,
        scores: Data,
        labels: Data,
        *,
        sample_weight: Data | None = None,
        counts: Data | None = None,
        clusters: Data | None = None,
        classes: Classes | None = None,
        class_dim: int | None = None,
        ignore_index: int = IGNORE_INDEX,
    ) -> Self:
        """Fits on rows that the model was not trained on.

        Args:
            scores: Probabilities of shape [..., C], or logits with ``from_logits``; or [N] for
                class 1.
            labels: Class indices or names among ``classes``, in the shape of the rows. The scalings
                also take soft labels, in the shape of the scores.
            sample_weight: How much each row counts, as when one class was undersampled.
            counts: How many observations each row stands for, as if it were repeated so often.
            clusters: A name for each row, or for each entry of the first axis. Rows of one name,
                such as a patient's, are not independent, and share a fold.
            classes: The name of each class.
            class_dim: The axis of the classes, in place of the calibrator's own option. Later
                predictions read the same axis.
            ignore_index: Rows with this label are left out.

        Returns:
            The calibrator. If the fit raises, an earlier one is left whole.
        """
        check_devices(**{self._input_name: scores}, labels=labels, sample_weight=sample_weight)
        class_dim = self.class_dim if class_dim is None else class_dim
        rows = with_labels(
            self._read(scores, labels, class_dim),
            scores,
            labels,
            sample_weight=sample_weight,
            counts=counts,
            clusters=clusters,
            classes=classes,
            ignore_index=ignore_index,
            soft=self._takes_soft_labels,
        )
        check_has_rows(self._input_name, rows)
        if rows.weights is not None:
            rows = rows.replace(
                weights=as_counts(rows.weights, rows.soft_rows or rows.observations)
            )
        fitted = self._blank()
        for trouble in fitted._fit_rows(self._checked(rows), class_dim):
            warn_caller(str(trouble), type(trouble))
        self._adopt(fitted)
        self._note_form(scores, rows)
        return self

    def _check_columns(self, scores: object) -> None:
        columns = _column_names(scores)
        for known in (getattr(self, "feature_names_in_", self.classes_), self.classes_):
            if columns and columns != known.tolist() and set(columns) == set(known.tolist()):
                raise ValueError(
                    f"scores must have their columns in the order of the fit, {known.tolist()}, "
                    f"got {columns}"
                )

    @plain_torch()
    def _predict(
        self, scores: Data, log: bool = False, then: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[Tensor, torch.device | None]:
        """Returns the module's output [..., C], after ``then``, and the device to answer on."""
        check_is_fitted(self)
        self._check_columns(scores)
        rows = self._read(scores, None, self._class_dim_)
        if self._refuses_probs_:
            self._refuse_probs(scores, rows)
        is_narrow = rows.device is not None and rows.scores.dtype != torch.float64
        dtype = torch.float32 if is_narrow else torch.float64
        module, answers = self._module(log).to(rows.scores.device), None
        with LateProgress("predicting") as progress:
            for part in [*rows.slices()] or [slice(0, 0)]:
                found = module(self._checked(rows.take(part)).gather().to(dtype).contiguous())
                found = then(found) if then else found
                answers = found.new_empty(len(rows), found.shape[1]) if answers is None else answers
                answers[part] = found
                progress(part.start / max(len(rows), 1))
        assert answers is not None
        return answers.view(*rows.shape, answers.shape[1]), rows.device

    def _by_class(self, scores: Data, log: bool) -> Any:
        """Predicts, and puts the classes back on the axis that they came on, if there was one."""
        answers, device = self._predict(scores, log)
        refuse_scorer_of_sorted_classes(self.classes_)
        if self._class_dim_ is not None and (answers.ndim > 2 or np.ndim(scores) > 1):
            answers = answers.movedim(-1, self._class_dim_)
        return in_kind(answers, device)

    def predict_proba(self, scores: Data) -> Any:
        """Returns calibrated probabilities, computed in chunks on the scores' device.

        Args:
            scores: Of the kind that ``fit`` took, with the classes on the same axis.

        Returns:
            The shape of the scores, or [N, 2] for a vector. A tensor gives a tensor, in float32
            unless it was float64, and anything else a float64 array.
        """
        return self._by_class(scores, log=False)

    def predict_log_proba(self, scores: Data) -> Any:
        """Returns the logarithm of :meth:`predict_proba`, taken before any rounding to float32.

        Args:
            scores: As in :meth:`predict_proba`.

        Returns:
            The shape and type that :meth:`predict_proba` gives. A masked class has -inf, as has a
            zero that is left as it is. No other value is below -708.
        """
        return self._by_class(scores, log=True)

    def predict(self, scores: Data) -> Any:
        """Returns the likeliest of ``classes_`` after calibration, for each row.

        Args:
            scores: As in :meth:`predict_proba`.

        Returns:
            Labels in the shape of the rows: a tensor if the scores were one and the labels are
            numbers, and otherwise an array.
        """
        winners, device = self._predict(scores, then=lambda probs: probs.argmax(1, keepdim=True))
        labels = self.classes_[to_host(winners[..., 0])]
        return in_kind(labels, device if labels.dtype.kind in "biuf" else None)

    def score(
        self, X: Data, y: Data, sample_weight: Data | None = None, ignore_index: int = IGNORE_INDEX
    ) -> float:
        """Returns the accuracy of :meth:`predict` on scores and labels such as ``fit`` takes.

        Args:
            X: The scores.
            y: The labels, in the shape of the rows.
            sample_weight: How much each row counts.
            ignore_index: Rows with this label are left out.

        Returns:
            The share of the rows that are predicted correctly, from 0 to 1.
        """
        found = read_names("X", self.predict(X))
        labels = one_per_row("y", read_names("y", y), found.shape)
        weights, kept = read_weights(sample_weight, found.shape), labels != ignore_index
        counts = None if weights is None else to_host(weights)[kept]
        return float(accuracy_score(labels[kept], found.ravel()[kept], sample_weight=counts))

    @plain_torch()
    def to_module(self, *, log: bool = False) -> nn.Module:
        """Returns a copy of the fitted map, to append to a model.

        It takes the kind of scores that ``fit`` took. It follows ``.to(device)``, and computes in
        float64 whatever the dtype of the model.

        Args:
            log: Whether it gives log-probabilities, and not probabilities. If it was fitted on
                logits, it then also serves as a logits processor of transformers' ``generate``.

        Returns:
            A module in evaluation mode. It gives NaN for a row that is not valid.

        Example:
            >>> logits, labels = torch.randn(50, 3), torch.arange(50) % 3
            >>> calibrator = fastcal.calibrate(logits, labels, "identity", from_logits=True)
            >>> model = torch.nn.Sequential(torch.nn.Linear(8, 3), calibrator.to_module())
            >>> model(torch.randn(4, 8)).shape
            torch.Size([4, 3])
        """
        check_is_fitted(self)
        check_flag("log", log)
        module = self._module(bool(log))
        module.class_dim = -1 if self._class_dim_ is None else self._class_dim_
        return module.eval()

    def _input_shape(self, ndim: int | None) -> list[int | None]:
        """Returns the shape of an input with ``ndim`` axes, with None for each free one."""
        axis = -1 if self._class_dim_ is None else self._class_dim_
        least = max(2, axis + 1, -axis)
        ndim = least if ndim is None else check_integer("ndim", ndim, 1)
        if ndim == 1 and len(self.classes_) == self._vector_classes:
            return [None]
        if ndim < least:
            raise ValueError(
                f"ndim must be at least {least} for {len(self.classes_)} classes on axis {axis}, "
                f"got {ndim}"
            )
        shape: list[int | None] = [None] * ndim
        shape[axis] = self.n_features_in_
        return shape

    @plain_torch()
    def to_onnx(
        self,
        path: str | os.PathLike[str],
        *,
        dtype: str = "float32",
        ndim: int | None = None,
        log: bool = False,
    ) -> None:
        """Writes the fitted map as an ONNX model, which runs without Python or torch.

        The model computes in float64, as :meth:`predict_proba` does. Its input is ``"scores"``, of
        the kind that ``fit`` took, and every axis but that of the classes is free. A row that is
        not valid gives NaN. The metadata hold ``classes``, ``from_logits``, ``method`` and any
        ``columns`` of the fit, each as JSON. This needs the extra ``onnx``.

        Args:
            path: The file, which is replaced at once or not at all.
            dtype: The type of the input: ``"float16"``, ``"float32"`` or ``"float64"``. The output
                is float32 unless the input is float64.
            ndim: How many axes the input has, by default the fewest that hold the class axis, such
                as 2 for [N, C]. With two classes, 1 means a vector of scores of class 1.
            log: Whether the output is ``"log_probabilities"``, and not ``"probabilities"``.

        Example:
            >>> import tempfile
            >>> import numpy as np
            >>> import onnxruntime
            >>> path = tempfile.mkdtemp() + "/calibrator.onnx"
            >>> calibrator = fastcal.calibrate([0.2, 0.2, 0.9, 0.9], [0, 1, 1, 1], "isotonic")
            >>> calibrator.to_onnx(path, ndim=1)
            >>> session = onnxruntime.InferenceSession(path)
            >>> session.run(None, {"scores": np.float32([0.2])})[0]
            array([[0.5, 0.5]], dtype=float32)
        """
        from fastcal.calibrators.export import to_model  # This imports onnx.

        module = self.to_module(log=log)
        check_choice("dtype", dtype, ("float16", "float32", "float64"))
        facts = {
            "method": getattr(self, "_name", type(self).__name__),
            "from_logits": bool(self._from_logits_),
        }
        facts["classes"] = self.classes_.tolist()
        if hasattr(self, "feature_names_in_"):
            facts["columns"] = self.feature_names_in_.tolist()
        model = to_model(
            module,
            (self._input_name, "log_probabilities" if log else "probabilities"),
            self._input_shape(ndim),
            getattr(torch, dtype),
            {name: json.dumps(fact, default=_plain_name) for name, fact in facts.items()},
        )
        write_bytes(path, model.SerializeToString())
