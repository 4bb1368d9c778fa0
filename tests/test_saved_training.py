"""Checkpoints and classifiers that an earlier fastcal saved still resume and predict.

``python test_saved_training.py N`` writes the files of format N, with a fastcal of that format.
Those that exist must never be written again.
"""

import functools
import json
import pickle
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris
from torch import nn
from torch.optim import lr_scheduler

import fastcal
from fastcal import Trainer, losses
from fastcal.nn import AnchoredHead, Classifier, DistributionHead, NaturalPosteriorHead
from fastcal.objectives import ICALD, MMD, NLL

CASES = Path(__file__).parent / "cases"
INPUTS = torch.linspace(0, 50, 36).sin().view(12, 3)
BATCHES = [(INPUTS, torch.arange(12) % 3)]
FORMATS = [1, 2]


def power(q, gamma=0.5):
    return 1 - q**gamma


def run(objective=None, head=None, schedule=None, **options):
    model = Classifier(nn.Linear(3, 4), head or DistributionHead(4, 3), objective)
    if schedule:
        groups = [{"params": part.parameters()} for part in (model.backbone, model.head)]
        options["scheduler"] = schedule(torch.optim.SGD(groups, 0.1, momentum=0.9))
    return Trainer(model, random_state=0, **options)


def softmax_head():
    return DistributionHead(4, 3, "softmax")


def step_lr(optimizer):
    return lr_scheduler.StepLR(optimizer, 1)


# Each makes the run that was saved from its first value, and another run from its second.
RUNS = {
    "ignore_index": (lambda x: run(NLL(ignore_index=x)), np.int64(2), -100),
    "family": (lambda x: run(head=DistributionHead(4, 3, x)), "normal", "logistic"),
    "t0": (lambda x: run(head=DistributionHead(4, 3, t0=x)), np.float32(0.1), None),
    "mmd": (lambda x: run(MMD(x, bandwidth=torch.tensor(0.123456))), np.float32(0.3), 0.31),
    "icald": (lambda x: run(ICALD(anchors=x), AnchoredHead(4, 3, dropout=0)), [0.2], [0.2, 0.5]),
    "budget": (lambda x: run(head=NaturalPosteriorHead(4, 3, budget=x)), "exp", "normal"),
    "focal": (lambda x: run(losses.FocalLoss(x)), 3, 2),
    "loss_ignore_index": (lambda x: run(losses.BrierLoss(ignore_index=x)), -100, 7),
    "kind_of_loss": (lambda x: run(x), "mae", "log"),
    "cwls": (lambda x: run(losses.CWLSLoss(beta=x)), 1.75, 1.5),
    "evidential": (lambda x: run(losses.EvidentialLoss(x), softmax_head()), "log", "digamma"),
    "lambda": (lambda x: run(losses.LocalLoss(x)), lambda q: -q.log(), power),
    "partial": (lambda x: run(losses.LocalLoss(functools.partial(power, gamma=x))), 0.3, 0.4),
    "built_in": (lambda x: run(losses.LocalLoss(torch.neg, ignore_index=x)), 0, 1),
    "scheduler": (lambda x: run(schedule=x), lr_scheduler.ReduceLROnPlateau, step_lr),
    "interval": (lambda x: run(schedule=step_lr, scheduler_interval=x), "batch", "epoch"),
    "precision": (lambda x: run(head=softmax_head(), mixed_precision=x), "bfloat16", None),
    "select_anchor": (lambda x: run(select_anchor=x), False, True),
}


def fit(trainer, epochs, path):
    trainer.max_epochs = epochs
    return trainer.fit(BATCHES, BATCHES, checkpoint=path)


@functools.cache
def saved(version):
    with tarfile.open(CASES / f"training_format_{version}.tar.xz") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def answer(version, name):
    return json.loads(saved(version)["answers.json"])[name]


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("version", FORMATS)
def test_checkpoint_resumes_its_own_run_and_no_other(version, name, tmp_path):
    (make, own, other), path = RUNS[name], tmp_path / "run"
    path.write_bytes(saved(version)[f"{name}.checkpoint"])
    with pytest.raises(ValueError, match="is a checkpoint of"):
        fit(make(other), 4, path)
    fit(make(own), 3, path)
    history = fit(make(own), 4, path).history  # This one reads today's format.
    unbroken = answer(version, name)["history"]
    assert history[:2] == unbroken[:2]
    tolerance = 2**-7 if name == "precision" else 1e-5
    for key in ("train_loss", "val_nll", "learning_rate"):
        expected = [epoch[key] for epoch in unbroken]
        assert [epoch[key] for epoch in history] == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("version", FORMATS)
def test_a_loss_may_gain_an_option(version, tmp_path):
    class FocalLoss(losses.FocalLoss):
        def __init__(self, gamma, *, new=0, reduction="mean", ignore_index=-100, class_dim=None):
            super().__init__(gamma)
            self.new = new

    path = tmp_path / "run"
    path.write_bytes(saved(version)["focal.checkpoint"])
    with pytest.raises(ValueError, match=r"new=0, where this one has \S*new=1"):
        fit(run(FocalLoss(3, new=1)), 3, path)
    assert len(fit(run(FocalLoss(3)), 3, path).history) == 3


@pytest.mark.parametrize("name", [name for name in RUNS if name != "lambda"])
def test_pickles_and_weights_of_the_first_release(name):
    pickled, fresh = pickle.loads(saved(1)[f"{name}.pickle"]), RUNS[name][0](RUNS[name][1]).model
    fresh.load_state_dict(pickled.state_dict())
    for model in (pickled, fresh.eval()):
        # Far from the training rows, a CDF head is certain of much.
        probs = model(torch.cat([INPUTS, 30 * INPUTS])).exp().detach()
        np.testing.assert_allclose(probs, answer(1, name)["probs"], rtol=0, atol=1e-5)
        torch.manual_seed(0)
        assert model(*BATCHES[0]).item() == pytest.approx(answer(1, name)["loss"], rel=1e-5)


@pytest.mark.parametrize("version", FORMATS)
def test_tabular_classifier_keeps_its_family_and_its_probabilities(version, tmp_path):
    (tmp_path / "table").write_bytes(saved(version)["tabular.fastcal"])
    loaded, (family, probs) = fastcal.load(tmp_path / "table"), answer(version, "tabular")
    assert loaded.family == loaded.model_.head.family == family
    np.testing.assert_allclose(loaded.predict_proba(load_iris().data[::10]), probs, atol=1e-5)


def write_files(folder):
    answers = {}
    for name, (make, own, _) in RUNS.items():
        for epochs, path in ((2, folder / f"{name}.checkpoint"), (4, None)):
            torch.manual_seed(0)
            trainer = fit(make(own), epochs, path)
        model = trainer.model
        torch.manual_seed(0)
        answers[name] = {
            "history": trainer.history,
            "loss": model(*BATCHES[0]).item(),
            "probs": model(torch.cat([INPUTS, 30 * INPUTS])).exp().tolist(),
        }
        if name != "lambda":
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
    x, y = load_iris(return_X_y=True)
    table = fastcal.TabularClassifier(objective=losses.FocalLoss(1), width=8, learning_rate=0.03)
    table.set_params(random_state=0).fit(x, y).save(folder / "tabular.fastcal")
    answers["tabular"] = table.family, table.predict_proba(x[::10]).tolist()
    (folder / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    from test_saved_training import write_files  # Pickles then name this module, not __main__.

    target = CASES / f"training_format_{sys.argv[1]}.tar.xz"
    with tempfile.TemporaryDirectory() as folder, tarfile.open(target, "x:xz") as archive:
        write_files(Path(folder))
        for path in sorted(Path(folder).iterdir()):
            archive.add(path, path.name)
