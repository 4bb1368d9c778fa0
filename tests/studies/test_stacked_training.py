"""The studies' quick training must be the training that fastcal.Trainer does."""

import copy

import pytest
import torch
from sklearn.datasets import load_wine
from studies import training
from studies.networks import NETWORKS, Task
from studies.stack import Stack
from studies.tables import make_split

import fastcal

pytestmark = pytest.mark.usefixtures("one_thread")
WINE = load_wine(return_X_y=True)


def without_chance(name):
    """A model with no dropout and fixed anchors."""
    model = Task("wine", 1).build(NETWORKS[name], 13, 3)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0.0
    if isinstance(model.objective, fastcal.objectives.ICALD):
        scale = model.objective.gradient_scale
        model.objective = fastcal.objectives.ICALD(2.0, [0.2, 0.7], scale)
    return model


@pytest.mark.parametrize(
    ("name", "rule"),
    [(name, "best" if name.startswith("ic") else "plain") for name in NETWORKS]
    + [("icald", "mean"), ("icald", "one")],
)
def test_each_copy_trains_as_it_would_alone_under_trainer(name, rule):
    splits = [make_split(*WINE, seed) for seed in range(2)]
    assert len(splits[0].train.labels) <= training.BATCH  # so shuffling changes nothing
    members = [without_chance(name) for _ in splits]
    alone = copy.deepcopy(members)
    found = training.train(members, splits, epochs=5)["rules"][rule]
    for model, split, best in zip(alone, splits, found, strict=True):
        if rule == "mean":
            model.head.anchor = "mean"
        trainer = fastcal.Trainer(model, max_epochs=5, select_anchor=rule == "best")
        trainer.fit([split.train], [split.validation])
        assert best["history"] == pytest.approx([e["val_nll"] for e in trainer.history], abs=1e-5)
        assert best["epoch"] == trainer.best_epoch
        assert best["anchor"] == getattr(model.head, "anchor", None)
        torch.testing.assert_close(
            best["weights"], dict(model.named_parameters()), atol=1e-4, rtol=0
        )


def test_a_copy_whose_patience_ran_out_keeps_its_epoch(monkeypatch):
    losses = iter([(3, 3), (4, 2), (4, 1), (0, 5), (0, 5), (0, 0)])
    monkeypatch.setattr(
        training, "_validate", lambda *_: {"plain": [(nll, None) for nll in next(losses)]}
    )
    splits = [make_split(*WINE, seed) for seed in range(2)]
    run = training.train([without_chance("softmax") for _ in splits], splits, 9, patience=2)
    first, second = run["rules"]["plain"]
    assert (first["epoch"], first["history"]) == (1, [3, 4, 4])
    assert (second["epoch"], second["history"]) == (3, [3, 2, 1, 5, 5])


def test_the_quick_dropout_drops_each_unit_alone_half_of_the_time():
    dropout = Stack([Task("wine", 1).build(NETWORKS["ald"], 13, 3)]).model.backbone.dropout
    kept = dropout(torch.ones(20_000, 16))
    assert kept.unique().tolist() == [0, 2]
    torch.testing.assert_close(kept.mean(0), torch.ones(16), atol=0.03, rtol=0)
    torch.testing.assert_close(kept.T.corrcoef(), torch.eye(16), atol=0.03, rtol=0)
    assert dropout.eval()(kept) is kept
