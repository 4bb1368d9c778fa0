"""The interface that every calibrator shares."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from typing_extensions import Self

from fastcal._core import IGNORE_INDEX, Array, Data, in_kind
from fastcal.calibrators.base._estimator import Estimator
from fastcal.calibrators.base._modules import Calibration
from fastcal.calibrators.base._scores import Examples, as_tensor, two_columns
from fastcal.metrics import check_has_rows, check_scores, read_batch, read_scores, row_slices


def _column_names(scores: object) -> list[str] | None:
    columns = list(getattr(scores, "columns", ()))
    return columns if columns and all(isinstance(name, str) for name in columns) else None


def _class_array(names: list[Any] | None, count: int) -> Array:
    if names is None:
        return np.arange(count)
    kinds = set(map(type, names))
    if len(kinds) == 1 and (kinds <= {bool, int, float, str} or isinstance(names[0], np.generic)):
        return np.array(names)
    return np.fromiter(names, object)


@dataclass(kw_only=True, eq=False, repr=False)
class Calibrator(ClassifierMixin, Estimator):
    """The base of all calibrators: scikit-learn classifiers whose input is a model's scores.

    Attributes:
        classes_: The label of each column of ``predict_proba``.
    """

    # A method gives `_fit` and `_map`. One that reads something other than scores also replaces
    # `_examples`, `_inputs` and `_module`.
    from_logits: bool = False
    class_dim: int | None = None

    _saved: ClassVar[tuple[str, ...]] = (
        "classes_",
        "_from_logits_",
        "_class_dim_",
        "_masks_",
        "_source_",
    )
    _takes_scores: ClassVar[bool] = True
    _takes_weights: ClassVar[bool] = True
    # scikit-learn would take any argument not called X or y for metadata.
    __metadata_request__fit: ClassVar = {"scores": UNUSED, "labels": UNUSED}
    __metadata_request__predict: ClassVar = {"scores": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"scores": UNUSED}

    def _fit(self, examples: Examples) -> None:
        """Checks the options, and sets the fitted attributes."""
        raise NotImplementedError

    def _map(self) -> nn.Module:
        """From `Scores` to probabilities [N, C], in torch alone, with no branch on values."""
        raise NotImplementedError

    def _keeps_argmax(self) -> bool:
        return False

    def _examples(
        self, scores: Data, labels: Data, **options: Any
    ) -> tuple[Examples, list[Any] | None]:
        batch = read_batch(scores, labels, from_logits=self.from_logits, name="scores", **options)
        check_has_rows("scores", len(batch), batch.kept is not None)
        given = as_tensor(batch.scores)
        given = two_columns(given.double(), False) if given.ndim == 1 else given
        examples = Examples.make(
            given, batch.labels, batch.weights, batch.classes, batch.from_logits
        )
        return examples, batch.names

    def _inputs(self, scores: Data) -> tuple[Array, tuple[int, ...]]:
        """Checked rows to predict for, and the shape that they came in."""
        rows, shape = read_scores("scores", scores)
        count = 2 if rows.ndim == 1 else rows.shape[1]
        if count != len(self.classes_):
            raise ValueError(
                f"scores must have the {len(self.classes_)} classes of the fit, got "
                + ("one score for each row, which means 2" if rows.ndim == 1 else f"{count}")
            )
        check_scores(rows, self._from_logits_, name="scores")
        return rows, shape

    def _module(self) -> nn.Module:
        return Calibration(
            self._map(),
            len(self.classes_),
            from_logits=self._from_logits_,
            masks=self._masks_,
            keeps_argmax=self._keeps_argmax(),
        )

    def _fit_examples(self, examples: Examples, names: list[Any] | None = None) -> Self:
        self.classes_ = _class_array(names, examples.classes)
        self.n_features_in_ = examples.given.shape[1]
        self._from_logits_ = examples.from_logits
        self._masks_ = examples.from_logits and not examples.has_label_on_zero()
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            self._fit(examples)
        return self

    def fit(
        self,
        scores: Data,
        labels: Data,
        *,
        sample_weight: Data | None = None,
        classes: Data | None = None,
        ignore_index: int = IGNORE_INDEX,
    ) -> Self:
        """Fits on rows that the model was not trained on.

        Args:
            scores: [N, C] probabilities, or logits with ``from_logits``; or [N] for class 1.
            labels: [N] class indices, or names among ``classes``.
            sample_weight: How many rows each stands for. A mean below 1 is scaled up to 1.
            classes: The name of each column.
            ignore_index: Rows with this label are left out.
        """
        if sample_weight is not None and not self._takes_weights:
            raise TypeError(f"{type(self).__name__} cannot take sample_weight")
        with torch.inference_mode(False), torch.device("cpu"):
            options = {"sample_weight": sample_weight, "ignore_index": ignore_index}
            examples, names = self._examples(scores, labels, classes=classes, **options)
            self._adopt(self._blank()._fit_examples(examples, names))
        if columns := _column_names(scores):
            self.feature_names_in_ = np.array(columns, dtype=object)
        return self

    def _check_columns(self, scores: object) -> None:
        columns = _column_names(scores)
        for known in (getattr(self, "feature_names_in_", self.classes_), self.classes_):
            if columns and columns != known.tolist() and set(columns) == set(known.tolist()):
                raise ValueError(
                    f"scores must have their columns in the order of the fit, {known.tolist()}, "
                    f"got {columns}"
                )

    def predict_proba(self, scores: Data) -> Any:
        """Calibrated probabilities [N, C]: a tensor for a tensor, and otherwise a float64 array."""
        check_is_fitted(self)
        self._check_columns(scores)
        rows, shape = self._inputs(scores)
        is_narrow = isinstance(scores, Tensor) and scores.dtype != torch.float64
        dtype = np.float32 if is_narrow else np.float64
        probs = np.empty((len(rows), len(self.classes_)), dtype)
        with torch.no_grad(), torch.device("cpu"):
            module = self._module()
            for part in row_slices(len(rows), max(self.n_features_in_, len(self.classes_))):
                probs[part] = module(as_tensor(rows[part].astype(dtype, copy=False))).numpy()
        device = scores.device if isinstance(scores, Tensor) else None
        return in_kind(probs.reshape(*shape, len(self.classes_)), device)

    def predict(self, scores: Data) -> Any:
        """The likeliest of ``classes_`` after calibration."""
        probs = self.predict_proba(scores)
        if not isinstance(probs, Tensor):
            return self.classes_[probs.argmax(-1)]
        labels = self.classes_[probs.argmax(-1).numpy(force=True)]
        return in_kind(labels, probs.device if labels.dtype.kind in "biuf" else None)

    def to_module(self) -> nn.Module:
        """A copy of the fitted map to append to a model: ``nn.Sequential(model, cal.to_module())``.

        It takes the kind of scores that ``fit`` took, and gives probabilities. It follows
        ``.to(device)``, and computes in float64 whatever the dtype of the model.
        """
        check_is_fitted(self)
        return self._module().eval()
