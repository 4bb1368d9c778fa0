"""One epoch of training and validation."""

import contextlib
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from fastcal.nn import Classifier
from fastcal.training import _loaders
from fastcal.training._checkpoint import Record
from fastcal.training._loaders import check_rows, first_non_finite_row, labelled_batches, to_device
from fastcal.training._lockstep import Step, standing_in, steps
from fastcal.training._modules import saved_buffers
from fastcal.training._ranks import Ranks
from fastcal.training._updates import Updates, autocast
from fastcal.training._validation import validate


class _NonFiniteInputError(RuntimeError, ValueError):
    """Training stopped on a NaN in the inputs, so both kinds of error can catch it."""


def takes_global_batch(model: Classifier) -> bool:
    return bool(getattr(model.objective, "global_batch", False))


@dataclass
class Epochs:
    """Runs the epoch that follows those in ``record``. All ranks get the same scores or error."""

    model: Classifier
    wrapped: nn.Module  # This is the model as it is called, maybe compiled or distributed.
    updates: Updates
    record: Record
    ranks: Ranks
    train_loader: Iterable[Any]
    val_loader: Iterable[Any] | None

    @property
    def _epoch(self) -> int:
        return len(self.record.history) + 1

    @torch.enable_grad()
    def train(self) -> dict[str, float]:
        model, ranks, loader, done = self.model, self.ranks, self.train_loader, self._epoch - 1
        self.wrapped.train()
        for name in self.record.kept_in_eval_mode:
            model.get_submodule(name).training = False
        _loaders.set_epoch(loader, self.record.earlier_epochs + done)
        length = max(ranks.gather(_loaders.length(loader)))
        learning_rate, total, count = self.updates.learning_rate, 0.0, 0
        batches = labelled_batches("train_loader", loader, model.objective.ignore_index)
        for step in steps(batches, model, ranks):
            model.set_progress(done + (min((step.number - 1) / length, 1.0) if length else 0.0))
            loss = self.updates.step(functools.partial(self._backpropagate, step))
            if self.updates.scale_has_collapsed:
                where = f"epoch {self._epoch}, batch {step.number}"
                raise self._stopped(f"the gradient is not finite at any loss scale in {where}")
            total, count = total + loss * step.all_rows, count + step.all_rows
        check_rows("train_loader", count)
        # The last step has had no later loss to give it away.
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            raise self._stopped(f"a weight is not finite after epoch {self._epoch}")
        # The last batch has moved the ranks' buffers apart.
        ranks.copy_from_first(saved_buffers(model))
        return {"train_loss": total / count, "learning_rate": learning_rate}

    def validate(self, select_anchor: bool) -> dict[str, float]:
        if (loader := self.val_loader) is None:
            return {}
        device, ignore_index = self.updates.device, self.model.objective.ignore_index
        batches = labelled_batches("val_loader", loader, ignore_index)
        if self.ranks.size > 1:
            batches = _loaders.without_padding(loader, batches, ignore_index)
        with autocast(device, self.updates.half_type):
            scores = validate(self.model, batches, select_anchor, device, self.ranks)
        if not math.isfinite(loss := scores["val_nll"]):
            raise self._stopped(f"the validation NLL is {loss} after epoch {self._epoch}")
        return scores

    def _backpropagate(self, step: Step) -> float:
        """Leaves the gradient of the loss over the rows of all ranks, and returns that loss."""
        inputs, labels, rows = step.batch
        share, device = rows / step.all_rows, self.updates.device
        self.updates.optimizer.zero_grad()
        with contextlib.nullcontext() if rows else standing_in(self.model):
            with autocast(device, self.updates.half_type):
                loss = self.wrapped(to_device(inputs, device), labels.to(device))
            # The ranks' gradients are averaged, but it is the rows that should count equally.
            weight = 1 if takes_global_batch(self.model) else share * self.ranks.size
            self.updates.scaler.scale(loss if weight == 1 else loss * weight).backward()
        value = float(self.ranks.sum([loss.item() * share if rows else 0])[0])
        if not math.isfinite(value):
            fault = f"the training loss is {value} in epoch {self._epoch}, batch {step.number}"
            bad_row = first_non_finite_row(inputs) if rows else None
            raise self._stopped(fault, self.ranks.gather(bad_row))
        return value

    def _stopped(self, fault: str, bad_rows: Iterable[int | None] = ()) -> RuntimeError:
        message = f"training stopped on a non-finite value: {fault}. "
        if self.record.best_epoch:
            message += f"The model keeps the weights of epoch {self.record.best_epoch}. "
        for rank, row in enumerate(bad_rows):
            if row is not None:
                batch = "that batch" if self.ranks.size == 1 else f"that batch on rank {rank}"
                return _NonFiniteInputError(f"{message}Row {row} of {batch} holds NaN or infinity.")
        if self.updates.half_type == torch.float16:
            message += "Activations may overflow float16; bfloat16 has the range of float32. "
        return RuntimeError(
            f"{message}Look for NaN inputs, labels that are no class, or too high a learning rate."
        )
