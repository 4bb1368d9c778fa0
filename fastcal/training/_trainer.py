"""The training loop."""

import contextlib
import copy
import os
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from fastcal._core import check_flag, check_integer, progress_bar
from fastcal.objectives import world_size
from fastcal.training._checkpoint import Checkpoint, Record
from fastcal.training._epochs import Epochs, takes_global_batch
from fastcal.training._loaders import (
    check_loader,
    inputs_of,
    own_generators,
    restart_workers,
    to_device,
)
from fastcal.training._modules import frozen_in_eval_mode, synchronised, unwrap
from fastcal.training._ranks import Ranks, local_device, world
from fastcal.training._seeding import seeded
from fastcal.training._updates import (
    Updates,
    autocast,
    check_scheduler,
    default_optimizer,
    half_type,
)


class Trainer:
    """A loop that trains a :class:`fastcal.nn.Classifier` in place, on its own objective.

    Args:
        model: The classifier. It may be compiled, or wrapped in DistributedDataParallel. A
            sharded model, as under FSDP, is refused.
        optimizer: By default the scheduler's, or else Adam with learning rate 1e-3 and weight
            decay 1e-4. The rate is 2e-5 if a ``BertFeatures`` trains its encoder.
        scheduler: A learning-rate scheduler. ``ReduceLROnPlateau`` is given the validation NLL.
        scheduler_interval: Whether it steps after each ``"epoch"`` or each ``"batch"``.
        max_epochs: The most passes over the training data.
        patience: Stops after this many epochs without a better validation NLL. None never does.
        device: Where to train; by default where the model is. Under ``torchrun``, ``"cuda"`` is
            each process's own GPU.
        mixed_precision: ``"bfloat16"``, or ``"float16"`` with loss scaling: the autocast type for
            training, validation and :meth:`predict_proba`.
        distributed: Under ``torchrun`` or an initialised ``torch.distributed``, all ranks train one
            model, and each must call :meth:`fit`. Pass False to train in this process alone.
        random_state: Seeds shuffling, dropout and anchors; the model's initial weights are as you
            made them. None follows ``torch.manual_seed``. Torch's generators are left as they were.
        select_anchor: Whether an anchored head moves to the anchor with the best validation NLL.
            A head whose anchor is ``"mean"`` never does.
        progress: Whether to show a progress bar; by default only on a terminal or in a notebook.

    Attributes:
        history: For each epoch of the last fit, a dict of ``epoch`` (from 1), ``train_loss`` and
            the ``learning_rate`` that it began with; with validation data also ``val_nll``,
            ``val_accuracy``, ``val_ece``, ``val_brier`` and a selected ``anchor``.
        best_epoch: The epoch whose weights the model has, or 0 for those that it started with.

    Example:
        >>> model = fastcal.nn.Classifier(torch.nn.Linear(4, 8), fastcal.nn.DistributionHead(8, 3))
        >>> batches = [(torch.randn(6, 4), torch.arange(6) % 3)]
        >>> fastcal.Trainer(model, max_epochs=2).fit(batches).predict_proba(batches).shape
        torch.Size([6, 3])
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        optimizer: torch.optim.Optimizer | None = None,
        scheduler: LRScheduler | None = None,
        scheduler_interval: str = "epoch",
        max_epochs: int = 100,
        patience: int | None = 50,
        device: str | torch.device | None = None,
        mixed_precision: str | torch.dtype | None = None,
        distributed: bool = True,
        random_state: int | None = None,
        select_anchor: bool = True,
        progress: bool | None = None,
    ) -> None:
        _, parallel = unwrap(model)
        if not isinstance(optimizer, torch.optim.Optimizer | None):
            raise TypeError(f"optimizer must be a torch.optim.Optimizer or None, got {optimizer!r}")
        check_scheduler(scheduler, scheduler_interval, optimizer)
        optimizer = optimizer if scheduler is None else scheduler.optimizer
        if optimizer is not None:
            stepped = {id(p) for group in optimizer.param_groups for p in group["params"]}
            if stepped.isdisjoint(map(id, model.parameters())):
                raise ValueError("optimizer must hold parameters of model, got another model's")
        check_flag("distributed", distributed)
        if parallel is not None and not distributed:
            raise ValueError("distributed must be True for a DistributedDataParallel, got False")
        self.max_epochs = check_integer("max_epochs", max_epochs, 1)
        self.patience = None if patience is None else check_integer("patience", patience, 1)
        self.random_state = (
            None if random_state is None else check_integer("random_state", random_state, 0)
        )
        self.mixed_precision = half_type(mixed_precision, optimizer)
        self.model = model
        if device is not None:
            self._move(local_device(device), optimizer)
        self.optimizer = default_optimizer(model) if optimizer is None else optimizer
        self.scheduler, self.scheduler_interval = scheduler, scheduler_interval
        self.distributed, self.select_anchor, self.progress = distributed, select_anchor, progress
        self._fits = self._epochs = 0
        self.history: list[dict[str, float]] = []
        self.best_epoch = 0

    @property
    def device(self) -> torch.device:
        """The device that the model is on."""
        return next(self.model.parameters()).device

    def fit(
        self,
        train_loader: Iterable[Any],
        val_loader: Iterable[Any] | None = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> "Trainer":
        """Train the model, and leave it in evaluation mode.

        The model ends with the weights and anchor of the epoch with the best validation NLL, or
        without validation data of the last whole epoch. That holds after an error or Ctrl-C too.

        Args:
            train_loader: Yields batches of ``(inputs, labels)``, or dicts with the key ``labels``.
            val_loader: The same, to choose the best epoch and to stop early.
            checkpoint: A file that is replaced after each epoch. If it exists, the fit goes on
                from there, and ends as it would have without the break.

        Returns:
            This trainer.

        Raises:
            RuntimeError: A loss was not finite.
            ValueError: The checkpoint is damaged, foreign, newer, or of another model or run.
        """
        check_loader("train_loader", train_loader)
        if val_loader is not None:
            check_loader("val_loader", val_loader)
        elif isinstance(self.scheduler, ReduceLROnPlateau):
            raise ValueError("val_loader must be given for ReduceLROnPlateau, got None")
        model, device, dtype = unwrap(self.model)[0], self.device, self.mixed_precision
        updates = Updates(self.optimizer, self.scheduler, self.scheduler_interval, device, dtype)
        with contextlib.ExitStack() as stack:
            ranks = self._ranks()
            if device.type == "cuda":  # A loader pins its memory through the current device.
                stack.enter_context(torch.cuda.device(device))
            file = None
            if checkpoint is not None:
                file = Checkpoint(
                    checkpoint,
                    model,
                    updates,
                    own_generators(train_loader) + own_generators(val_loader),
                    ranks,
                    has_val_loader=val_loader is not None,
                    random_state=self.random_state,
                    select_anchor=bool(self.select_anchor),
                )
            saved = file.read() if file else None
            wrapped = stack.enter_context(synchronised(self.model, ranks))
            stack.enter_context(seeded(self.random_state, device, self._fits, ranks.rank))
            if file and saved:
                record = file.restore(saved)
                del saved
            else:
                kept = frozen_in_eval_mode(model)
                record = Record(self._fits, self._epochs, kept, copy.deepcopy(model.state_dict()))
            updates.match_layouts()
            self.history, self.best_epoch = record.history, record.best_epoch
            stack.callback(self._finish, record)
            epochs = Epochs(model, wrapped, updates, record, ranks, train_loader, val_loader)
            self._run(epochs, file)
        return self

    @torch.no_grad()
    def predict_proba(self, loader: Iterable[Any]) -> Tensor:
        """Return the model's class probabilities for a loader's rows.

        Each rank predicts on its own, for the rows that its loader yields.

        Args:
            loader: Yields batches of inputs, or of ``(inputs, labels)``.

        Returns:
            Probabilities [N, C], on the CPU.
        """
        check_loader("loader", loader)
        parallel, device = unwrap(self.model)[1], self.device
        model = self.model if parallel is None else parallel.module
        modes = {module: module.training for module in model.modules()}
        model.eval()
        try:
            # Even a loader that keeps order draws a seed.
            with seeded(0, device), autocast(device, self.mixed_precision):
                probs = [model(to_device(inputs_of(x), device)).exp().cpu() for x in loader]
        finally:
            for module, training in modes.items():
                module.training = training
        if not probs:
            raise ValueError("loader must yield at least one batch, got none")
        return torch.cat(probs)

    def _move(self, device: torch.device, optimizer: torch.optim.Optimizer | None) -> None:
        before = self.device
        if unwrap(self.model)[1] is not None and device != before:
            raise ValueError(
                f"device must be {before}, where DistributedDataParallel has the model, "
                f"got {device}"
            )
        self.model.to(device)
        if optimizer is not None and optimizer.state and self.device != before:
            # This moves the state to the weights' device.
            optimizer.load_state_dict(optimizer.state_dict())

    def _ranks(self) -> Ranks:
        model, parallel = unwrap(self.model)
        group = world(self.device) if self.distributed else None
        ranks = Ranks(group if parallel is None else parallel.process_group, self.device)
        if takes_global_batch(model) and ranks.size != world_size():
            raise ValueError(
                f"global_batch=True needs all {world_size()} ranks in the fit, got {ranks.size}"
            )
        return ranks

    def _run(self, epochs: Epochs, file: Checkpoint | None) -> None:
        record, done = epochs.record, len(self.history)
        show = self.progress if epochs.ranks.rank == 0 else False
        with progress_bar(self.max_epochs, "Training", "epoch", show, initial=done) as bar:
            while not record.is_over(self.max_epochs, self.patience):
                if file:
                    restart_workers(epochs.train_loader)
                    restart_workers(epochs.val_loader)
                scores = epochs.train() | epochs.validate(self.select_anchor)
                epoch = len(record.history) + 1
                record.history.append({"epoch": epoch, **scores})
                if record.is_best(scores):
                    state = copy.deepcopy(epochs.model.state_dict())
                    record.best_state, record.best_epoch = state, epoch
                    self.best_epoch = epoch
                epochs.updates.end_epoch(scores)
                if file:
                    file.write(record)
                if not bar.disable:
                    shown = ("train_loss", "val_nll", "val_accuracy", "val_ece")
                    bar.set_postfix({k: scores[k] for k in shown if k in scores}, refresh=False)
                    bar.update()

    def _finish(self, record: Record) -> None:
        self._fits = record.earlier_fits + 1
        self._epochs = record.earlier_epochs + len(record.history)
        self.best_epoch = record.best_epoch
        unwrap(self.model)[0].load_state_dict(record.best_state)
        torch.clear_autocast_cache()
        self.model.eval()
