"""A file with all that the rest of a fit depends on, as it is at the end of an epoch."""

import collections
import itertools
import os
import random
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastcal._core import load_content, remove_temporary_files, save_content, temporary_path
from fastcal.nn import Classifier
from fastcal.training._ranks import Ranks
from fastcal.training._record import Record
from fastcal.training._updates import Updates

_KIND = "training checkpoint"
_LAYOUT = 1  # of the content; the container has its own version


def _describe_model(model: Classifier) -> list[str]:
    tensors = [
        f"{name} of shape {tuple(value.shape)} in {value.dtype}"
        for name, value in model.state_dict().items()
        if isinstance(value, Tensor)
    ]
    kinds = [f"{name}: {type(module).__name__}" for name, module in model.named_modules() if name]
    objective = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(model.objective))  # a function's address
    return [f"a head of {model.head.extra_repr()}", objective, *tensors, *kinds]


def _describe_updates(model: Classifier, updates: Updates) -> list[str]:
    optimizer, scheduler = updates.optimizer, updates.scheduler
    names = {id(parameter): name for name, parameter in model.named_parameters()}
    return [
        f"the optimizer {type(optimizer).__name__}",
        *(
            f"{name}={float(value)}"
            for name in ("lr", "weight_decay", "momentum")
            # A scheduler changes a tensor in place, and with it the default.
            if isinstance(value := optimizer.defaults.get(name), (int, float))
        ),
        "no scheduler"
        if scheduler is None
        else f"{type(scheduler).__name__} by {updates.interval}",
        *(
            f"{names.get(id(parameter), tuple(parameter.shape))} in parameter group {number}"
            for number, group in enumerate(optimizer.param_groups)
            for parameter in group["params"]
        ),
    ]


class Checkpoint:
    """Only the first rank touches the file, so the others need not see its disk."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        model: Classifier,
        updates: Updates,
        generators: list[torch.Generator],
        ranks: Ranks,
        settings: dict[str, object],
    ) -> None:
        if not isinstance(path, (str, os.PathLike)):
            raise TypeError(f"checkpoint must be the path of a file or None, got {path!r}")
        self._path, self._model, self._updates = Path(path), model, updates
        self._generators, self._ranks = generators, ranks
        self._identity = {
            "another model": _describe_model(model),
            "a run with other settings": [
                f"{ranks.size} rank(s)",
                *(f"{name}={value}" for name, value in settings.items()),
                *_describe_updates(model, updates),
                f"random generators on {ranks.gather([g.device.type for g in generators])}",
            ],
        }

    def read(self) -> dict[str, Any] | None:
        """The checked content, or None if there is no file yet. Nothing is changed."""
        content = None
        with self._ranks.failing_together():
            if self._ranks.rank == 0:
                if self._path.exists():
                    _, content = load_content(self._path, _KIND)
                    self._check(content)
                self._try_writing()
        return self._ranks.from_first(content)

    def restore(self, content: dict[str, Any]) -> Record:
        record = Record(**content["record"])
        weights = self._with_versions(content["weights"])
        record.best_state = self._with_versions(record.best_state or weights)
        self._model.load_state_dict(weights)
        self._updates.load_state_dict(content["updates"])
        states = content["random"][self._ranks.rank]
        for generator, state in zip(self._generators, states["torch"], strict=True):
            generator.set_state(state)
        random.setstate(states["python"])
        np.random.set_state(states["numpy"])  # noqa: NPY002
        return record

    def write(self, record: Record) -> None:
        states = self._ranks.gather(
            {
                "torch": [generator.get_state() for generator in self._generators],
                # A data set that is read without workers may augment with these two.
                "python": random.getstate(),
                "numpy": np.random.get_state(legacy=False),  # noqa: NPY002
            }
        )
        with self._ranks.failing_together():
            if self._ranks.rank == 0:
                is_latest = record.best_epoch == len(record.history)  # one copy will then do
                content = {
                    "layout": _LAYOUT,
                    "identity": self._identity,
                    "record": vars(record) | ({"best_state": {}} if is_latest else {}),
                    "weights": self._model.state_dict(),
                    "updates": self._updates.state_dict(),
                    "random": states,
                }
                save_content(self._path, _KIND, content)

    def _check(self, content: dict[str, Any]) -> None:
        if content["layout"] > _LAYOUT:
            raise ValueError(
                f"{self._path} is from a newer fastcal: it has checkpoint layout "
                f"{content['layout']}, and this one reads up to {_LAYOUT}"
            )
        for other, facts in self._identity.items():
            saved = content["identity"][other]
            for theirs, ours in itertools.zip_longest(saved, facts, fillvalue="nothing more"):
                if theirs != ours:
                    raise ValueError(
                        f"{self._path} is a checkpoint of {other}: it has {theirs}, where this "
                        f"one has {ours}. To start anew, give another path."
                    )

    def _try_writing(self) -> None:
        """Finds a bad folder, or a state that cannot be saved, before an epoch is spent."""
        target = self._path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_temporary_files(target)
        trial = temporary_path(target)
        others = [v for v in self._model.state_dict().values() if not isinstance(v, Tensor)]
        state = self._updates.state_dict()
        try:
            save_content(
                trial, _KIND, [others, state["optimizer"]["param_groups"], state.get("scheduler")]
            )
        except TypeError as error:
            raise TypeError(
                f"checkpoint cannot hold the model's, optimizer's or scheduler's state: {error}"
            ) from None
        trial.unlink()

    def _with_versions(self, weights: dict[str, Any]) -> dict[str, Any]:
        """Without the modules' versions, some would take their state for one of an old layout."""
        state: Any = collections.OrderedDict(weights)
        state._metadata = getattr(self._model.state_dict(), "_metadata", None)
        return state
