"""Checkpoints: runs that are killed and resumed, and files that are refused."""

import copy
import functools
import os
import random
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from processes import kill_this_job, launch
from test_trainer import assert_same_weights, blobs, loader, network, quick
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler, TensorDataset

import fastcal
from fastcal import Trainer
from fastcal._core import _atomic, _storage
from fastcal.nn import AnchoredHead, Classifier, DistributionHead
from fastcal.training import _checkpoint


class Augmented(TensorDataset):
    def __getitem__(self, row):
        inputs, label = super().__getitem__(row)
        noise = torch.randn(4) + random.random() - np.random.rand()  # noqa: NPY002
        return inputs + noise / 10, label


@dataclass
class Run:
    random_state: int | None = None
    precision: str | None = None
    plateau: bool = False
    workers: int = 0
    persistent: bool = False
    own_generator: bool = False
    ranks: int = 1
    killed_while_writing: bool = False


RUNS = {
    "unseeded": Run(plateau=True),
    "seeded_float16": Run(3, "float16", killed_while_writing=True),
    "workers": Run(3, workers=1, own_generator=True),
    "persistent_workers": Run(workers=1, persistent=True),
    "two_ranks": Run(precision="float16", plateau=True, ranks=2),
}
PATIENCE, KILLED_IN = 3, 3


def attempt(run, path, stage):
    torch.manual_seed(0)
    data, (inputs, labels) = Augmented(*blobs(64)), blobs(40)
    labels[:20] = (labels[:20] + 1) % 3  # so that the best epoch is early, and patience runs out
    # A new process has other initial weights and other random states.
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(2 if stage == "resumed" else 1)
    backbone = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2))
    model = Classifier(backbone, AnchoredHead(16, 3))
    optimizer = torch.optim.AdamW(model.parameters(), 0.05)
    if run.plateau:
        schedule = {"scheduler": lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.9, patience=1)}
    else:
        cycle = lr_scheduler.OneCycleLR(optimizer, 0.3, total_steps=80, pct_start=0.05)
        schedule = {"scheduler": cycle, "scheduler_interval": "batch"}
    generator = torch.Generator().manual_seed(5) if run.own_generator else None
    batches = DataLoader(
        data,
        16,
        sampler=DistributedSampler(data)
        if run.ranks > 1
        else RandomSampler(data, generator=generator),
        num_workers=run.workers,
        persistent_workers=run.persistent,
        generator=generator,
    )
    trainer = Trainer(
        model,
        max_epochs=20,
        patience=PATIENCE,
        random_state=run.random_state,
        mixed_precision=run.precision,
        **schedule,
    )
    progress, fsync = [], os.fsync

    def set_progress(epochs):
        progress.append(epochs)
        if stage == "killed" and epochs == KILLED_IN - 0.5:
            if run.killed_while_writing:
                os.fsync = lambda file: (fsync(file), kill_this_job())
                return
            if run.ranks > 1:
                dist.barrier()
            kill_this_job()

    model.set_progress = set_progress
    trainer.fit(batches, [(inputs, labels)], checkpoint=path)
    return model.state_dict(), trainer.history, trainer.best_epoch, progress[0]


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_killed_run_ends_as_a_whole_one(run, tmp_path):
    folder = tmp_path / "checkpoints"

    def start(stage, file, exit_code=0):
        job = functools.partial(attempt, run, folder / file, stage)
        return launch(job, tmp_path / stage, run.ranks, exit_code)

    whole = start("whole", "whole")
    start("killed", "broken", -signal.SIGKILL)
    resumed = start("resumed", "broken")
    expected_weights, expected_history, expected_best, _ = whole[0]
    assert len(expected_history) == expected_best + PATIENCE
    for weights, history, best_epoch, first_progress in resumed:
        assert first_progress == KILLED_IN - 1
        assert (history, best_epoch) == (expected_history, expected_best)
        assert_same_weights(weights, expected_weights)
    # The last epoch's state too, and not only the best one's.
    ends = [_storage.load_content(folder / n, _checkpoint._KIND)[1] for n in ("whole", "broken")]
    assert_same_weights(ends[0]["weights"], ends[1]["weights"])
    assert ends[0]["updates"]["scaler"] == ends[1]["updates"]["scaler"]
    assert sorted(os.listdir(folder)) == ["broken", "whole"]


SCHEDULERS = {
    "lambda": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.8**epoch),
    "sequential": lambda optimizer: lr_scheduler.SequentialLR(
        optimizer,
        [lr_scheduler.LinearLR(optimizer), lr_scheduler.MultiStepLR(optimizer, [1])],
        milestones=[2],
    ),
}


@pytest.mark.parametrize("validated", [False, True])
@pytest.mark.parametrize("schedule", SCHEDULERS)
def test_more_epochs_extend_a_run(schedule, validated, tmp_path, device):
    data, start = loader(blobs(64), shuffle=True), network("icald")

    def fit(epochs, path):
        model = copy.deepcopy(start).to(device)
        scheduler = SCHEDULERS[schedule](torch.optim.SGD(model.parameters(), 0.1, momentum=0.9))
        trainer = Trainer(model, scheduler=scheduler, max_epochs=epochs)
        return trainer.fit(data, data if validated else None, checkpoint=path)

    expected, path = fit(4, None), tmp_path / "run"
    fit(2, path)
    for trainer in (fit(4, path), fit(4, path)):  # the second finds nothing left to do
        assert trainer.history == expected.history
        assert_same_weights(trainer.model.state_dict(), expected.model.state_dict())


def channels_last_run():
    backbone = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten())
    model = Classifier(backbone, DistributionHead(4, 3)).to(memory_format=torch.channels_last)
    return Trainer(model), torch.randn(16, 3, 3, 3)


def sparse_run():
    model = Classifier(nn.EmbeddingBag(9, 4, sparse=True), DistributionHead(4, 3))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    return Trainer(model, optimizer=optimizer), torch.randint(9, (16, 5))


@pytest.mark.parametrize("make", [channels_last_run, sparse_run])
def test_moments_resume_in_any_layout(make, tmp_path):
    def weights(epochs, path):
        torch.manual_seed(0)
        trainer, inputs = make()
        trainer.max_epochs = epochs
        return trainer.fit([(inputs, torch.arange(16) % 3)] * 2, checkpoint=path).model.state_dict()

    weights(2, tmp_path / "run")
    assert_same_weights(weights(4, tmp_path / "run"), weights(4, None))


def test_a_model_may_change_its_layout_between_fits():
    def weights(memory_format):
        torch.manual_seed(0)
        trainer, inputs = channels_last_run()
        batches, trainer.max_epochs = [(inputs, torch.arange(16) % 3)], 5
        trainer.fit(batches).model.to(memory_format=memory_format)
        return trainer.fit(batches).model.state_dict()

    torch.testing.assert_close(weights(torch.contiguous_format), weights(torch.channels_last))


def test_same_trainer_goes_on_after_ctrl_c(tmp_path):
    data, model = loader(blobs(64), shuffle=True), network("icald")
    # Frozen but in training mode, which the interrupted fit does not leave it in.
    model.backbone.append(nn.Dropout()).requires_grad_(False)
    expected = quick(copy.deepcopy(model), max_epochs=3).fit(data, data)

    def interrupt(epochs):
        if epochs == 1.5:
            del model.set_progress
            raise KeyboardInterrupt

    model.set_progress, trainer = interrupt, quick(model, max_epochs=3)
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(data, data, checkpoint=tmp_path / "run")
    assert trainer.fit(data, data, checkpoint=tmp_path / "run").history == expected.history


def _flip_last_bit(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def _next_format(path):
    path.write_bytes(path.read_bytes().replace(b'format":"2"', b'format":"9"'))


def _assert_refused(trainer, path, message):
    content, weights = path.read_bytes(), copy.deepcopy(trainer.model.state_dict())
    with pytest.raises(ValueError, match=message):
        trainer.fit([blobs(8)], checkpoint=path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (content, [path.name])
    assert_same_weights(trainer.model.state_dict(), weights)
    assert (trainer.history, len(trainer.optimizer.state), trainer.model.training) == ([], 0, True)


@pytest.fixture
def path(tmp_path):
    Trainer(network(), max_epochs=1).fit([blobs(8)], checkpoint=tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize(
    ("message", "spoil"),
    [
        ("damaged", _flip_last_bit),
        ("damaged", lambda path: path.write_bytes(path.read_bytes()[:-100])),
        ("not saved by fastcal", lambda path: torch.save(network().state_dict(), path)),
        ("holds a calibrator", lambda path: _storage.save_content(path, "calibrator", {})),
        ("newer", _next_format),
    ],
)
def test_bad_file_changes_nothing(message, spoil, path):
    spoil(path)
    _assert_refused(Trainer(network()), path, message)


def _other(width=32, activation=nn.ReLU, **head):
    backbone = nn.Sequential(nn.Linear(4, width), activation())
    return Trainer(Classifier(backbone, DistributionHead(width, 3, **head)))


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("another model.*32.*16", lambda: _other(width=16)),
        ("another model.*ReLU.*Tanh", lambda: _other(activation=nn.Tanh)),
        ("another model.*t0", lambda: _other(t0=0.1)),
        ("another model.*NLL.*MMD", lambda: Trainer(network("mmd"))),
        ("another model.*float64", lambda: Trainer(network().double())),
        ("other settings.*lr=0.001.*lr=0.01", lambda: quick(network())),
        ("other settings.*random_state", lambda: Trainer(network(), random_state=1)),
        ("other settings.*float16", lambda: Trainer(network(), mixed_precision="float16")),
    ],
)
def test_checkpoint_of_another_run_changes_nothing(message, make, path):
    _assert_refused(make(), path, message)


def test_what_cannot_be_saved_is_found_before_training(path):
    trainer = quick(network())
    with pytest.raises(TypeError, match="checkpoint must"):
        trainer.fit([blobs(8)], checkpoint=True)
    with pytest.raises(FileExistsError):
        trainer.fit([blobs(8)], checkpoint=path / "under_a_file")
    with pytest.raises(OSError, match="Not a regular file"):
        trainer.fit([blobs(8)], checkpoint=path.parent)
    trainer.optimizer.param_groups[0]["note"] = object()
    with pytest.raises(TypeError, match="checkpoint cannot hold"):
        trainer.fit([blobs(8)], checkpoint=path.with_name("new"))
    assert not trainer.optimizer.state


@pytest.mark.parametrize("stem", ["run", "run[1]", "r" * 250, "🙂" * 60], ids=len)
def test_a_run_removes_its_own_temporary_files_and_no_others(stem, tmp_path, monkeypatch):
    ours, theirs = tmp_path / f"{stem}_1", tmp_path / f"{stem}_2"

    def leave_temporary(target):
        before = set(tmp_path.iterdir())
        with monkeypatch.context() as killed:
            killed.setattr(Path, "unlink", lambda *args, **kwargs: None)
            with pytest.raises(ZeroDivisionError):
                _atomic.replace_file(target, lambda temporary: 1 / 0)
        (temporary,) = set(tmp_path.iterdir()) - before
        return temporary

    leave_temporary(ours)
    their_temporary = leave_temporary(theirs)
    Trainer(network(), max_epochs=1).fit([blobs(8)], checkpoint=ours)
    assert set(tmp_path.iterdir()) == {ours, their_temporary}


def test_a_checkpoint_of_format_1_still_resumes(tmp_path):
    path = shutil.copy(Path(__file__).parent / "cases" / "checkpoint_format_1.fastcal", tmp_path)
    batches = [(torch.eye(4), torch.arange(4) % 2)]
    model = fastcal.nn.Classifier(torch.nn.Linear(4, 4), fastcal.nn.AnchoredHead(4, 2))
    trainer = fastcal.Trainer(model, max_epochs=3, random_state=0).fit(
        batches, batches, checkpoint=path
    )
    assert [epoch["epoch"] for epoch in trainer.history] == [1, 2, 3]
    assert trainer.history[1]["val_nll"] == 0.8704297691583633  # as it was saved
