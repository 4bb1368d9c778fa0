"""A scikit-learn classifier for tables."""

import os
import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fastcal._core import check_integer, check_number, save_content
from fastcal.losses import Loss
from fastcal.nn import AnchoredHead
from fastcal.objectives import Objective, resolve
from fastcal.training import _tables, _tabular_network
from fastcal.training._seeding import seeded
from fastcal.training._tables import TensorBatches
from fastcal.training._trainer import Trainer
from fastcal.training._updates import adam

_EVALUATION_ROWS = 4096
_LEAST_LOG_PROBABILITY = -700.0  # Above it, no probability underflows to 0.


@dataclass(eq=False, repr=False)
class TabularClassifier(ClassifierMixin, BaseEstimator):
    """A residual MLP with a softmax or distribution head, trained with early stopping.

    It takes arrays or data frames of numbers, and labels of any kind. It standardises each column,
    and compresses values past 3 standard deviations logarithmically.
    The network is :class:`fastcal.nn.ResidualFeatures`, a hidden layer of half their width with
    ReLU and dropout, and the output layer.

    Args:
        family: ``"softmax"``, or another of :class:`fastcal.nn.DistributionHead`'s, such as
            ``"ald"``.
        objective: ``"nll"``, ``"mmd"``, ``"icald"``, a loss's name such as ``"focal"``, or an
            instance from :mod:`fastcal.objectives` or :mod:`fastcal.losses`.
        max_epochs: The most passes over the data. A ``ConvergenceWarning`` says if the validation
            NLL was still falling at the end.
        random_state: An integer or a ``numpy.random.RandomState``; None differs on every fit.
        patience: Stops after this many epochs without a better validation NLL.
        validation_fraction: The share of each class that is held out to stop training and to choose
            the anchor. With 0, training runs for ``max_epochs``.
        anchor: For ICALD: ``"best"`` on the validation rows, ``"mean"`` or a number in [0, 1].
        width: Of the features. ``"auto"`` is 2.5 times the columns, kept between 128 and 256.
        dropout: The rate after the features and after the hidden layer.
        separate_hidden: Gives each parameter of the family its own hidden layer.
        t0: Where the CDFs are taken; by default the family's own point.
        batch_size: Rows per step.
        learning_rate: Adam's.
        weight_decay: Adam's.
        device: Where to train; by default the CPU.
        progress: Whether to show a progress bar; by default only on a terminal or in a notebook.

    Attributes:
        classes_: The labels, in the order of the probability columns.
        model_: The fitted :class:`fastcal.nn.Classifier`, on the CPU and in float64.
        scaler_: Turns X into the inputs of ``model_``. It is fitted without the validation rows.
        history_: As :attr:`fastcal.Trainer.history`.
        best_epoch_: The epoch whose weights are kept.

    Example:
        >>> X, y = [[0.0], [0.1], [0.9], [1.0]], ["low", "low", "high", "high"]
        >>> classifier = fastcal.TabularClassifier(max_epochs=20, random_state=0).fit(X, y)
        >>> classifier.predict_proba(X).shape
        (4, 2)
    """

    family: str = "softmax"
    objective: Objective | Loss | str = "nll"
    max_epochs: int = 1000
    random_state: int | np.random.RandomState | None = None
    _: KW_ONLY
    patience: int | None = 50
    validation_fraction: float = 0.15
    anchor: float | str = "best"
    width: int | str = "auto"
    dropout: float = 0.5
    separate_hidden: bool = False
    t0: float | None = None
    batch_size: int = 128
    learning_rate: float = 1e-3
    weight_decay: float = 1e-4
    device: str | torch.device | None = None
    progress: bool | None = None

    def fit(self, X: Any, y: Any) -> "TabularClassifier":
        """Train a new network.

        If it is stopped by an error or Ctrl-C, the best epoch so far is kept; before the end of the
        first epoch, an earlier fit stays as it was.

        Args:
            X: An array or data frame of numbers [N, d], with none missing.
            y: Labels [N] of any kind.

        Returns:
            This classifier.
        """
        before = dict(vars(self))
        try:
            self._fit(X, y)
        finally:
            if vars(self).get("model_") is before.get("model_"):
                self.__dict__ = before
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of :meth:`predict_proba`.

        Args:
            X: As for :meth:`predict_proba`.

        Returns:
            An array [N, C] of numbers from -700 to 0.
        """
        check_is_fitted(self)
        _tables.reject_text_columns(X)
        X = validate_data(self, X, reset=False, dtype=np.float64, ensure_all_finite=False)
        _tables.reject_missing(X)
        batches = torch.from_numpy(self.scaler_.transform(X)).split(_EVALUATION_ROWS)
        with torch.no_grad():
            log_probs = torch.cat([self.model_(batch) for batch in batches]).numpy()
        return log_probs.clip(min=_LEAST_LOG_PROBABILITY)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class.

        Args:
            X: An array or data frame of numbers [N, d], with the columns of the fit.

        Returns:
            An array [N, C], with columns in the order of ``classes_``.
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class of each row.

        Args:
            X: As for :meth:`predict_proba`.

        Returns:
            An array [N] of members of ``classes_``.
        """
        columns = self.predict_log_proba(X).argmax(1)
        return self.classes_[columns]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted classifier to one file, which :func:`fastcal.load` opens.

        Args:
            path: The file, which is replaced at once or not at all.
        """
        check_is_fitted(self)
        save_content(path, _tabular_network.TABULAR_KIND, _tabular_network.pack(self))

    def _fit(self, X: Any, y: Any) -> None:
        fraction = check_number("validation_fraction", self.validation_fraction, 0, 1)
        if fraction == 1:
            raise ValueError("validation_fraction must be below 1, got 1")
        batch_size = check_integer("batch_size", self.batch_size, 1)
        _tables.reject_text_columns(X)
        _tables.reject_missing_labels(y)
        X, y = validate_data(self, X, y, dtype=np.float64, ensure_all_finite=False)
        _tables.reject_missing(X)
        check_classification_targets(y)
        objective = resolve(self.objective)
        if y.dtype.kind in "iuf":
            X, y = X[y != objective.ignore_index], y[y != objective.ignore_index]
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y must hold at least 2 classes, got {len(self.classes_)} class")

        random = self._random()
        held_out = _tables.hold_out(labels, fraction, random)
        self.scaler_ = _tables.make_scaler().fit(X[~held_out])
        device = torch.device(self.device or "cpu")
        design = self._network_design(X.shape[1])
        with seeded(int(random.integers(2**62)), torch.device("cpu")):
            model = _tabular_network.make_network(X.shape[1], len(self.classes_), **design)
        model.to(device, torch.float32)
        if self.anchor != "best":
            if not isinstance(model.head, AnchoredHead):
                raise ValueError(f"anchor={self.anchor!r} needs objective='icald', got {objective}")
            model.head.anchor = self.anchor
        trainer = Trainer(
            model,
            optimizer=adam(
                model,
                check_number("learning_rate", self.learning_rate, 0, strict=True),
                check_number("weight_decay", self.weight_decay, 0),
            ),
            max_epochs=self.max_epochs,
            patience=self.patience,
            distributed=False,
            random_state=int(random.integers(2**62)),
            select_anchor=self.anchor == "best",
            progress=self.progress,
        )

        def batches(rows: np.ndarray, size: int, shuffle: bool) -> TensorBatches:
            inputs = torch.from_numpy(self.scaler_.transform(X[rows])).to(device, torch.float32)
            return TensorBatches(inputs, torch.from_numpy(labels[rows]).to(device), size, shuffle)

        validation = batches(held_out, _EVALUATION_ROWS, False) if held_out.any() else None
        try:
            trainer.fit(batches(~held_out, batch_size, True), validation)
        finally:
            if trainer.best_epoch:
                model.zero_grad()
                # In float64 a row's prediction does not depend on the rows that come with it.
                self.model_, self._design = model.cpu().double(), design
                self.history_, self.best_epoch_ = trainer.history, trainer.best_epoch
        if validation and len(self.history_) == self.max_epochs < self.best_epoch_ / 0.9:
            warnings.warn(
                f"The validation NLL was still falling after max_epochs={self.max_epochs}.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _random(self) -> np.random.Generator:
        if isinstance(self.random_state, np.random.RandomState):
            return np.random.default_rng(self.random_state.randint(2**31 - 1))
        if self.random_state is not None:
            check_integer("random_state", self.random_state, 0)
        return np.random.default_rng(self.random_state)

    def _network_design(self, columns: int) -> dict[str, Any]:
        """Returns the network's settings, to keep: ``set_params`` may change them after a fit."""
        for name, words in (("width", ["auto"]), ("anchor", ["best", "mean"])):
            value = getattr(self, name)
            if isinstance(value, str) and value not in words:
                raise ValueError(f"{name} must be a number or one of {words}, got {value!r}")
        # Much narrower, and dropping half the units leaves the network underconfident.
        width = int(np.clip(2.5 * columns, 128, 256)) if self.width == "auto" else self.width
        design = {"width": check_integer("width", width, 2)}
        names = ("family", "objective", "dropout", "separate_hidden", "t0")
        return design | {name: getattr(self, name) for name in names}
