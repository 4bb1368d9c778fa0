"""What a fit has reached, and a file with all that the rest of it depends on."""

import collections
import math
import os
import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fastcal._core import (
    load_content,
    remove_temporary_files,
    replaceable,
    save_content,
    temporary_path,
)
from fastcal.nn import Classifier
from fastcal.training._identity import differences, model_facts, update_facts, with_default_options
from fastcal.training._ranks import Ranks
from fastcal.training._seeding import default_generators
from fastcal.training._updates import Updates

_KIND = "training checkpoint"
_PROGRESS = ("earlier_fits", "earlier_epochs", "kept_in_eval_mode", "best_epoch", "history")


@dataclass
class Record:
    """What a fit has reached so far."""

    earlier_fits: int  # The trainer's earlier fits and epochs make each fit shuffle anew.
    earlier_epochs: int
    kept_in_eval_mode: list[str]
    best_state: dict[str, Any]
    best_epoch: int = 0
    history: list[dict[str, float]] = field(default_factory=list)

    def is_best(self, scores: dict[str, float]) -> bool:
        """Whether these scores are the best yet. Without validation data, the latest always are."""
        least = self.history[self.best_epoch - 1].get("val_nll") if self.best_epoch else math.inf
        return least is None or scores.get("val_nll", -math.inf) < least

    def is_over(self, max_epochs: int, patience: int | None) -> bool:
        done = len(self.history)
        return done >= max_epochs or (patience is not None and done - self.best_epoch >= patience)


class Checkpoint:
    """A fit's checkpoint file. Only the first rank touches it, so the others need no such disk."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        model: Classifier,
        updates: Updates,
        generators: list[torch.Generator],
        ranks: Ranks,
        **settings: object,
    ) -> None:
        if not isinstance(path, (str, os.PathLike)):
            raise TypeError(f"checkpoint must be the path of a file or None, got {path!r}")
        self._path, self._model, self._updates = Path(path), model, updates
        self._generators, self._ranks = default_generators(updates.device) + generators, ranks
        self._model_facts = model_facts(model)
        self._run_facts = {
            "ranks": ranks.size,
            **settings,
            **update_facts(model, updates),
            "generators": ranks.gather([generator.device.type for generator in self._generators]),
        }

    def read(self) -> dict[str, Any] | None:
        """The checked content, or None if there is no file yet. Nothing is changed."""
        content = None
        with self._ranks.failing_together():
            if self._ranks.rank == 0:
                if replaceable(self._path):
                    _, content = load_content(self._path, _KIND)
                    self._check(content)
                self._try_writing()
        return self._ranks.from_first(content)

    def restore(self, content: dict[str, Any]) -> Record:
        weights = self._with_versions(content["weights"])
        best = self._with_versions(content["best_weights"] or weights)
        record = Record(best_state=best, **{name: content[name] for name in _PROGRESS})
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
                # One copy of the weights will then do.
                is_latest = record.best_epoch == len(record.history)
                content = {
                    "model": self._model_facts,
                    "run": self._run_facts,
                    **{name: getattr(record, name) for name in _PROGRESS},
                    "best_weights": None if is_latest else record.best_state,
                    "weights": self._model.state_dict(),
                    "updates": self._updates.state_dict(),
                    "random": states,
                }
                save_content(self._path, _KIND, content)

    def _check(self, content: dict[str, Any]) -> None:
        model = with_default_options(content["model"], self._model)
        for other, found in (
            ("another model", differences(model, self._model_facts)),
            ("a run with other settings", differences(content["run"], self._run_facts)),
        ):
            if difference := next(found, None):
                raise ValueError(
                    f"{self._path} is a checkpoint of {other}: {difference}. To start anew, give "
                    "another path."
                )

    def _try_writing(self) -> None:
        """Finds a bad folder, or a state that cannot be saved, before an epoch is spent."""
        target = self._path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_temporary_files(target)
        trial = temporary_path(target)
        try:
            save_content(trial, _KIND, [self._model.state_dict(), self._updates.state_dict()])
        except TypeError as error:
            raise TypeError(
                f"checkpoint cannot hold the model's, optimizer's or scheduler's state: {error}"
            ) from None
        trial.unlink()

    def _with_versions(self, weights: dict[str, Any]) -> dict[str, Any]:
        """Adds the modules' versions, or some would take their state for an old layout's."""
        state: Any = collections.OrderedDict(weights)
        state._metadata = getattr(self._model.state_dict(), "_metadata", None)
        return state
