"""One tiny configuration of each study, from its jobs to its page."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from studies import (
    brenier,
    calm,
    corruptions,
    finetuned,
    frozen,
    predictions,
    recipe,
    runner,
    sensitivity,
    tabular,
)
from studies.command import STUDIES
from studies.features import normalised
from studies.images import ImageBatches
from studies.networks import NETWORKS, Task
from studies.scores import ALL
from studies.summaries import comparison
from torch import nn

import fastcal

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread")]
TINY = [Task("breast_cancer", epochs=2, splits=1)]


@pytest.fixture
def study(folders, tmp_path, monkeypatch):
    """Runs jobs, and gives their rows and the text of their page."""

    monkeypatch.setattr(comparison, "draw_diagrams", lambda *_: None)  # slow, and tested apart

    def run(name, jobs):
        assert runner.run(jobs, folders.runs, workers=1) == []
        rows = runner.results(jobs, folders.runs)
        STUDIES[name].summarise(name, STUDIES[name].title, rows, tmp_path)
        return rows, (tmp_path / f"{name}.md").read_text(encoding="utf-8")

    return run


def test_tabular(study, folders):
    rows, page = study("tabular", tabular.jobs(folders, TINY))
    assert np.isfinite(rows[ALL]).all(axis=None)
    assert all(f"(table {number})" in page for number in (5, 7, 8, 9, 10))
    assert "(0.030 ± 0.009)" in page  # the paper's ECE of softmax on this data set
    accuracy = rows.pivot_table("accuracy", "split", "method")
    assert accuracy["ald"].equals(accuracy["ald+temperature"])
    assert accuracy["dual_focal"].equals(accuracy["dual_focal+temperature"])
    assert "(99.29)" in page  # and its AUC
    anchors = rows.groupby("method").anchor.first()
    assert (anchors["icald@mean"], anchors["icald@one"]) == ("mean", 1)


def test_sensitivity(study, folders):
    jobs = tabular.jobs(folders, TINY, sensitivity.networks(), with_post_hoc=False)
    rows, page = study("sensitivity", jobs)
    assert all(f"(table {number})" in page for number in range(11, 16))
    # Every setting reaches its network.
    assert rows[~rows.method.str.contains("@best|@one")].nll.is_unique


def test_corruptions(study, folders):
    rows, page = study("corruptions", corruptions.jobs(folders, TINY))
    assert "(81.61)" in page
    softmax = rows[(rows.method == "softmax") & (rows.split == 0)]
    assert softmax.nll.nunique() == 10
    plain = tabular.jobs(folders, TINY, [NETWORKS["softmax"]], with_post_hoc=False)[0]
    assert softmax.nll.iloc[0] == pytest.approx(next(plain.work())["nll"])


def test_recipe(study, folders):
    budget = [Task("breast_cancer", epochs=2, splits=1, wide=True)]
    rows, page = study("recipe", recipe.jobs(folders, budget, folds=2))
    assert rows.method.nunique() == 15
    choice = (rows.validation_nll * rows.validation_brier).round(12).idxmin()
    scores = recipe.validation_scores(rows.assign(nll=np.nan, brier=np.nan, accuracy=np.nan))
    assert scores[rows.method[choice]] == pytest.approx(scores.iloc[0])
    assert f"**{scores.index[0]}**" in page


def test_frozen_features(study, folders, monkeypatch):
    labels = torch.arange(200) % 2
    monkeypatch.setattr(frozen, "read_all", lambda *_: (["a film"] * 200, labels))
    monkeypatch.setattr(
        frozen, "text_features", lambda _: torch.randn(200, 8) + 3 * labels[:, None]
    )
    jobs = tabular.jobs(folders, [frozen.FrozenTask("sst2", 6, splits=1)], [NETWORKS["icald"]])
    rows, page = study("frozen", jobs)
    assert (rows.auc > 0.95).all()
    assert "group_x_ece" not in rows
    assert "(91.0 ± 0.5)" in page


@pytest.fixture
def small_backbone(monkeypatch):
    """Puts dark and bright images in CIFAR's place, and gives a network that tells them apart."""
    labels = torch.arange(200) % 2
    noise = torch.randint(60, (200, 3, 16, 16), generator=torch.Generator().manual_seed(0))
    images = (noise + 190 * labels[:, None, None, None]).byte()
    monkeypatch.setattr(finetuned, "read_all", lambda *_: (images, labels))

    def backbone(_):
        layers = nn.Sequential(nn.Conv2d(3, 64, 4, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        layers.out_features = 64
        return layers

    return backbone


def test_finetuned_backbone(study, folders, small_backbone):
    setting = finetuned.Setting(["cifar10"], ["icald"], splits=1, epochs=8, precision="float32")
    rows, page = study("finetuned", finetuned.jobs(folders, setting, small_backbone))
    assert list(rows.method) == ["icald@best", "icald@mean"]
    assert (rows.auc > 0.95).all()
    assert "cifar10_8epochs_1splits_batch128_float32_augmented" in page


def test_finetuned_short(study, folders, small_backbone):
    setting = replace(finetuned.SHORT, rows=100, epochs=4, batch=16)
    rows, page = study("finetuned_short", finetuned.jobs(folders, setting, small_backbone))
    networks = rows[~rows.method.str.contains("+", regex=False)]
    assert list(networks.method) == ["softmax", "ald", "ald_mmd", "icald@best"]
    assert (networks.auc > 0.95).all()
    assert "_100rows_batch16_bfloat16_augmented_onecycle" in page


def test_augmented_images_are_shifted_or_mirrored_and_keep_their_labels():
    torch.manual_seed(0)
    images, labels = torch.randint(256, (2, 3, 6, 5)).byte(), torch.arange(2).repeat(1500)
    padded = normalised(nn.functional.pad(images, [4] * 4) / 255)
    crops = torch.stack([padded[..., y : y + 6, x : x + 5] for y in range(9) for x in range(9)], 1)
    crops = torch.cat([crops, crops.flip(-1)], 1)
    ((batch, shuffled),) = ImageBatches(images[labels], labels, 2999, "cpu", True, augment=True)
    matches = (batch[:, None] == crops[shuffled]).flatten(2).all(2)
    assert matches.any(1).all()  # Each image is a crop of its own label's,
    assert matches.any(0).all()  # and every crop occurs.
    plain = torch.cat([batch for batch, _ in ImageBatches(images[labels], labels, 700, "cpu")])
    assert torch.equal(plain, normalised(images[labels] / 255))


def test_brenier(study, folders):
    rows, page = study("brenier", brenier.jobs(folders, ["glass"], trials=1))
    assert rows.groupby("model").method.nunique().to_dict() == {"mlp": 14, "svm": 14}
    assert "(0.579)" in page
    brier = rows.groupby("method").brier.max()
    assert (brier.drop("constant") < brier["constant"]).all()


def test_calm(study, tmp_path):
    rows, _ = study("calm", calm.jobs(seeds=1, rows=1500, epochs=15))
    errors = rows.pivot_table("total_variation", "loss", "psi")
    assert (errors.loc[["focal", "generalized_ce"]].diff(axis=1)[True] < 0).all()
    assert errors.loc["log", True] == pytest.approx(errors.loc["log", False])
    assert (tmp_path / "calm.png").exists()


def test_predictions(study, folders):
    rows, page = study("predictions", predictions.jobs(folders, splits=1))
    assert list(rows.method) == fastcal.calibrators.names()
    nll = pd.Series(list(rows.nll), rows.method)
    assert nll["temperature"] < 0.8 * nll["identity"]
    assert "| temperature | 1 | 1.000 |" in page
