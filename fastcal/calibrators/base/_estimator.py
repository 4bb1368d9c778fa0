"""Estimators whose fitted state is plain data, and so can be saved without code."""

import os
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fastcal._core import save_content

CALIBRATOR_KIND = "calibrator"
ESTIMATORS: dict[str, type["Estimator"]] = {}


class Estimator(BaseEstimator):
    """A scikit-learn estimator that can be saved without code.

    ``fit`` keeps what it learns in attributes that end in ``_``, which ``_saved`` lists. They may
    nest arrays, tensors, numbers, text and other such estimators in lists and dicts. A subclass
    that is given a ``name`` can be saved. That name is part of the file format, and so are the
    names in ``_saved``, without their outer underscores.
    """

    _name: ClassVar[str]
    _saved: ClassVar[tuple[str, ...]] = ("n_features_in_", "feature_names_in_")

    def __init_subclass__(cls, name: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if name is not None:
            cls._name = name
            ESTIMATORS[name] = cls

    @classmethod
    def _state_attributes(cls) -> dict[str, str]:
        """Returns the attribute behind each name in a file, for this class and its bases."""
        lists = (vars(base).get("_saved", ()) for base in reversed(cls.__mro__))
        return {attribute.strip("_"): attribute for saved in lists for attribute in saved}

    def _fitted(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name.endswith("_")}

    def _saved_options(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    def _blank(self) -> Any:
        """Returns an unfitted copy. ``fit`` works on one, so a failure spares an earlier fit."""
        return type(self)(**self.get_params(deep=False))

    def _adopt(self, other: "Estimator") -> None:
        for name in self._fitted():
            delattr(self, name)
        self.__dict__.update(other._fitted())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for :func:`fastcal.load`, at once or not at all.

        Args:
            path: The file. It holds arrays and JSON, and no code.
        """
        check_is_fitted(self)
        save_content(path, CALIBRATOR_KIND, _pack(self))


def _pack(value: Any) -> Any:
    if isinstance(value, Estimator):
        if type(value) not in ESTIMATORS.values():
            raise TypeError(f"only fastcal's own classes can be saved, got {type(value).__name__}")
        attributes = value._state_attributes().items()
        state = {name: getattr(value, key) for name, key in attributes if hasattr(value, key)}
        return _pack({"@": value._name, "options": value._saved_options(), "state": state})
    if isinstance(value, np.random.RandomState):
        return {"@": "RandomState", "state": value.get_state(legacy=False)}
    if isinstance(value, np.random.Generator):
        return {"@": "Generator", "state": value.bit_generator.state}
    if isinstance(value, dict):
        return {key: _pack(item) for key, item in value.items()}
    return type(value)(map(_pack, value)) if type(value) in (list, tuple) else value


def _generator(kind: str, state: dict[str, Any]) -> Any:
    known = (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox)
    sources: dict[str, Any] = {source.__name__: source for source in (*known, np.random.SFC64)}
    bits = sources[state["bit_generator"]]()
    if kind == "Generator":
        bits.state = state
        return np.random.Generator(bits)
    legacy = np.random.RandomState(bits)
    legacy.set_state(state)
    return legacy


def unpack_estimator(value: Any) -> Any:
    if not isinstance(value, dict):
        return type(value)(map(unpack_estimator, value)) if type(value) in (list, tuple) else value
    if "@" not in value:
        return {key: unpack_estimator(item) for key, item in value.items()}
    if "options" not in value:
        return _generator(value["@"], value["state"])
    estimator = ESTIMATORS[value["@"]](**unpack_estimator(value["options"]))
    attributes = estimator._state_attributes()
    for name, item in value["state"].items():
        setattr(estimator, attributes[name], unpack_estimator(item))
    return estimator
