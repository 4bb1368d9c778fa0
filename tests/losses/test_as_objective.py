"""Losses inside a Classifier: prediction, state, copies and saving."""

import copy
import json
from dataclasses import replace

import pandas as pd
import pytest
import torch
from sklearn.base import clone
from torch import nn

import fastcal
from fastcal import losses
from fastcal.nn import AnchoredHead, Classifier, DistributionHead, NaturalPosteriorHead
from fastcal.objectives import ICALD, MMD
from fastcal.objectives._resolve import _NAMES, from_plain, resolve, to_plain

LOSS_NAMES = [name for name, kind in _NAMES.items() if issubclass(kind, nn.Module)]


def classifier(objective, inputs=5, classes=3):
    head = DistributionHead(16, classes, "softmax")
    if objective == "natural_posterior":
        head = NaturalPosteriorHead(16, classes, latent_features=4, flow_layers=2)
    return Classifier(nn.Linear(inputs, 16), head, objective)


@pytest.fixture
def batch():
    return torch.randn(12, 5), torch.arange(12) % 3


def train(model, batch, steps, rate=0.1):
    optimizer = torch.optim.SGD(model.parameters(), rate)
    for step in steps:
        model.set_progress(step)
        optimizer.zero_grad()
        model(*batch).backward()
        optimizer.step()


def test_every_built_in_loss_has_a_name():
    assert {_NAMES[name].__name__ for name in LOSS_NAMES} == set(losses.__all__) - {"LocalLoss"}


@pytest.mark.parametrize("kind", [DistributionHead, AnchoredHead])
@pytest.mark.parametrize("family", ["ald", "softmax"])
def test_calm_loss_trains_the_head_and_predicts_through_psi(kind, family, batch):
    (x, labels), loss, head = batch, losses.FocalLoss(3, ignore_index=1), kind(5, 3, family)
    model = Classifier(nn.Identity(), head, loss).eval()
    assert model.objective.ignore_index == 1
    torch.testing.assert_close(model(x, labels), loss(head(x), labels))
    torch.testing.assert_close(model(x).exp(), loss.psi(head(x).exp()))
    if kind is AnchoredHead:
        head.anchor = 0.25
        at_anchors = model.log_probs_from(x, torch.tensor([1, 0.25]))
        torch.testing.assert_close(at_anchors[:, 1], model(x))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["nll", "mae", "taylor_ce", "brier", "cwls", "dual_focal"])
def test_other_losses_predict_plainly(name, batch):
    model = classifier(name)
    torch.testing.assert_close(model(batch[0]), model.head(model.backbone(batch[0])))


def test_evidential_predicts_from_raw_outputs(batch):
    model = classifier("evidential")
    a = 1 + model.head.raw(model.backbone(batch[0])).exp().log1p()
    torch.testing.assert_close(model(batch[0]).exp(), a / a.sum(-1, keepdim=True))


@pytest.mark.parametrize("name", ["cwls", "evidential"])
@pytest.mark.parametrize("stop", [1, 3])
def test_state_dict_resumes_exactly(name, stop, batch):
    model, resumed = classifier(name), classifier(name)
    shapes = {key: value.shape for key, value in model.state_dict().items()}
    train(model, batch, range(stop))
    train(resumed, (-batch[0], batch[1]), range(4))  # state that loading must replace
    resumed.load_state_dict(model.state_dict())
    assert resumed.eval()(*batch) == model.eval()(*batch)
    for each in (model, resumed):
        train(each.train(), batch, range(stop, 5))
    torch.testing.assert_close(resumed.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert {key: value.shape for key, value in model.state_dict().items()} == shapes


def test_schedule_stands_still_in_evaluation_mode():
    model = classifier("evidential")
    model.set_progress(2)
    with pytest.warns(UserWarning, match="evaluation mode"):
        model.eval().set_progress(5)
    assert model.state_dict()["loss.epochs_done"] == 2


def test_state_is_never_shared(batch):
    loss = losses.CWLSLoss()
    model = classifier(loss)
    others = [classifier(loss), classifier(model.objective), copy.deepcopy(model)]
    moved = replace(model.objective, ignore_index=7)
    train(model, batch, range(2))
    assert model.loss.fitted
    assert not any(each.fitted for each in [loss, moved.loss, *(other.loss for other in others)])
    assert all(other.loss is other.objective.loss for other in others)
    assert (moved.loss.ignore_index, model.loss.ignore_index) == (7, -100)


def test_parameter_of_an_estimator(batch):
    loss = losses.CWLSLoss(beta=1.75, ignore_index=0)
    estimator = fastcal.TabularClassifier(objective=loss, max_epochs=2, validation_fraction=0)
    assert (
        repr(clone(estimator).objective)
        == "CWLSLoss(alpha=1.0, beta=1.75, fit=True, ignore_index=0)"
    )
    estimator.fit(*(x.numpy() for x in batch))
    assert estimator.classes_.tolist() == [1, 2]
    assert estimator.model_.loss.fitted
    assert (estimator.model_.loss.ignore_index, loss.ignore_index, loss.fitted) == (-100, 0, False)


@pytest.mark.parametrize(
    "objective",
    [
        *(kind(ignore_index=-1) for kind in _NAMES.values()),
        "focal",
        MMD(0.3, bandwidth=0.5),
        ICALD(anchors=[0.2, 0.9]),
        losses.BSCEGRALoss(1, 3),
        losses.EvidentialLoss("log", evidence="softplus", annealing_epochs=3),
    ],
    ids=lambda objective: type(objective).__name__,
)
def test_plain_data_round_trip(objective):
    for given in (objective, resolve(objective)):
        restored = from_plain(json.loads(json.dumps(to_plain(given))))
        assert repr(resolve(restored)) == repr(resolve(objective))


@pytest.mark.parametrize("name", ["focal", "cwls", "evidential", "natural_posterior"])
def test_compiles_and_runs_under_autocast(name, batch):
    torch.compiler.reset()
    model = classifier(name)
    train(model, batch, range(2))
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*batch), model(*batch))
    with torch.autocast("cpu", torch.bfloat16):
        low = model(*batch), model(batch[0])
    torch.testing.assert_close(low, (model(*batch), model(batch[0])), rtol=0.05, atol=0.02)


@pytest.fixture(scope="module")
def tumours(data_folder):
    table = pd.read_csv(data_folder / "uci" / "wdbc.data", header=None)
    x, labels = torch.tensor(table.iloc[:, 2:].to_numpy()).float(), table[1].to_numpy() == "M"
    return (x - x[::2].mean(0)) / x[::2].std(0), torch.tensor(labels).long()


@pytest.mark.parametrize("name", LOSS_NAMES)
def test_learns_real_data(name, tumours):
    (x, labels), model = tumours, classifier(name, 30, 2)
    train(model, (x[::2], labels[::2]), range(40), rate=0.3)
    log_probs = model.eval()(x[1::2])
    # Always saying "benign" is right on 0.63 of the rows, and the class shares have NLL 0.66.
    assert (log_probs.argmax(-1) == labels[1::2]).float().mean() > 0.9
    assert nn.functional.nll_loss(log_probs, labels[1::2]) < 0.5


def join(head, objective):
    return Classifier(nn.Identity(), head, objective)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "family='softmax'", lambda: join(DistributionHead(4, 3), "evidential")),
        (TypeError, "got AnchoredHead", lambda: join(AnchoredHead(4, 3, "softmax"), "evidential")),
        (TypeError, "got NaturalPost", lambda: join(NaturalPosteriorHead(4, 3), "evidential")),
        (TypeError, "NaturalPosteriorHead", lambda: join(AnchoredHead(4, 3), "natural_posterior")),
        (ValueError, "reduction='mean'", lambda: classifier(losses.LogLoss(reduction="sum"))),
        (TypeError, "objective must", lambda: classifier(nn.CrossEntropyLoss())),
        (TypeError, "anchors need", lambda: classifier("log").log_probs_from(*torch.ones(2, 16))),
        (TypeError, "holds no code", lambda: to_plain(losses.LocalLoss(torch.neg))),
        (ValueError, "damaged", lambda: from_plain({"name": "hinge", "settings": {}})),
        (ValueError, "damaged", lambda: from_plain({"name": "focal", "settings": {"beta": 1}})),
    ],
)
def test_bad_arguments(error, message, call):
    with pytest.raises(error, match=message):
        call()
