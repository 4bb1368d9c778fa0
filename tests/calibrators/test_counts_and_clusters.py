"""Rows that stand for many observations, and rows that are not independent."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn import model_selection
from support import simulated

import fastcal
from fastcal import calibrate, metrics
from fastcal.calibrators import Auto
from fastcal.calibrators.base import dealt, sampled, tallied

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("one_thread")]


def table(each):
    """Ten scores with both labels, which are 10 points overconfident."""
    scores = np.linspace(0.62, 0.98, 10)
    hits = (each * (scores - 0.1)).round()
    return np.tile(scores, 2), np.repeat([1, 0], 10), np.append(hits, each - hits).astype(int)


@pytest.mark.parametrize("method", ["auto", "structured_vector", "isotonic"])
@pytest.mark.parametrize("weighted", [False, True])
def test_counts_are_the_expanded_rows(method, weighted):
    scores, labels, counts = table(300)
    weights = np.random.default_rng(0).uniform(0.1, 1, 20) if weighted else np.ones(20)
    order = np.random.default_rng(0).permutation(np.arange(20).repeat(counts))
    expected = calibrate(scores[order], labels[order], method, sample_weight=weights[order])
    found = calibrate(scores, labels, method, sample_weight=weights, counts=counts)
    np.testing.assert_allclose(
        found.predict_proba(scores), expected.predict_proba(scores), atol=1e-6
    )


def test_a_table_of_a_trillion_observations_is_repaired():
    scores, labels, counts = table(10**11)
    found = calibrate(scores, labels, counts=counts).predict_proba(scores)[:, 1]
    np.testing.assert_allclose(found, scores - 0.1, atol=1e-3)


@pytest.mark.parametrize("counts", [[1, 0.5], [1, -1], [1, np.nan], [1], [1e15, 1]], ids=str)
def test_bad_counts(counts):
    with pytest.raises(ValueError, match="counts must"):
        calibrate([0.2, 0.8], [0, 1], counts=counts)


@pytest.mark.slow
@pytest.mark.parametrize("jitter", [0, 0.01])
@pytest.mark.parametrize("classes", [2, 4])
def test_repeated_rows_do_fresh_ones_little_harm(classes, jitter):
    new, harms = simulated(2000, classes, seed=99)[0], []
    for seed in range(6):
        probs, labels, _ = simulated(100, classes, seed=seed)
        source = np.arange(100).repeat(10)
        logs = np.log(probs[source]) + np.random.default_rng(0).normal(0, jitter, (1000, classes))
        auto = calibrate(
            logs, labels[source], from_logits=True, clusters=source if jitter else None
        )
        assert ("as 100 clusters" in auto.summary()) == (not jitter)
        harms.append(((auto.predict_proba(np.log(new)) - new) ** 2).sum(1).mean())
    assert np.mean(harms) < 0.01 * (1 - (new**2).sum(1).mean())


def test_folds_keep_clusters_whole_and_every_observation():
    probs, labels, _ = simulated(200, 3)
    random = np.random.default_rng(0)
    rows = metrics.read(probs, labels, {"clusters": random.choice([*"abcdefghijkl"], 200)})
    parted, splits = dealt(rows, 5, random)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(200))
    assert not any(np.isin(parted.clusters[a], parted.clusters[b]).any() for a, b in splits)
    counts = random.integers(1, 30, 200)
    parted, splits = dealt(metrics.read(probs, labels, {"counts": counts}), 5, random)
    np.testing.assert_array_equal(np.bincount(parted.rows, parted.counts), counts)
    sizes = [parted.take(test).observations for _, test in splits]
    assert sizes == pytest.approx([counts.sum() / 5] * 5, rel=0.15)


@pytest.mark.parametrize("mask", [-np.inf, -1e30, np.finfo(float).min])
def test_only_equal_rows_are_merged(mask):
    logits = np.random.default_rng(0).normal(size=(50, 3))
    logits[:, 2] = mask
    rows = tallied(metrics.read(logits.repeat(2, 0), [0] * 100, {"from_logits": True}))
    assert rows.counts.tolist() == [2] * 50


def test_a_sample_keeps_a_rare_label_and_its_share():
    labels = np.arange(10_000) % 500 == 0
    sample = sampled(
        metrics.read(np.full(10_000, 0.1), labels, {}), 100, np.random.default_rng(0), 1
    )
    assert (len(sample), int(sample.labels.sum())) == (100, 20)
    assert sample.mean(sample.labels) == pytest.approx(1 / 500)


def test_images_are_clusters_by_their_first_axis():
    probs, labels, _ = simulated(8 * 30, 3)
    options = {"class_dim": -1, "clusters": [*"abcdefgh"]}
    found = calibrate(probs.reshape(8, 30, 3), labels.reshape(8, 30), **options)
    assert found.cv_scores_ == calibrate(probs, labels, clusters=np.arange(8).repeat(30)).cv_scores_
    assert "one cluster is too few" in calibrate(probs, labels, clusters=[1] * 240).summary()


@pytest.mark.parametrize(
    "cv",
    [
        model_selection.TimeSeriesSplit(3, gap=5),
        model_selection.GroupKFold(3),
        model_selection.RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0),
        model_selection.PredefinedSplit(np.arange(300) % 3 - 1),
        [(np.arange(100), np.arange(200, 300))],
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_any_splitter_gives_the_held_out_score(cv, tmp_path):
    probs, labels, _ = simulated(300, 2)
    scores, groups = expit(3 * logit(probs[:, 1])), np.arange(300) // 10
    labels[1::10] = -100
    auto = Auto(candidates=["temperature"], cv=cv).fit(scores, labels, clusters=groups)
    strata = np.where(labels < 0, np.roll(labels, -1), labels)
    options = {"groups": groups} if isinstance(cv, model_selection.GroupKFold) else {}
    held = []
    for train, test in cv if isinstance(cv, list) else cv.split(scores, strata, **options):
        fit = calibrate(scores[train], labels[train], "temperature")
        held.append((fit.predict_proba(scores[test]), labels[test]))
    expected = metrics.brier(*map(np.concatenate, zip(*held, strict=True)))
    assert auto.cv_scores_["temperature"] == pytest.approx(expected)
    auto.save(tmp_path / "auto")
    loaded = fastcal.load(tmp_path / "auto")
    np.testing.assert_array_equal(loaded.predict_proba(scores), auto.predict_proba(scores))
    with pytest.raises(TypeError, match="cv must be"):
        loaded.fit(scores, labels)


@pytest.mark.parametrize("cv", [[], [(np.arange(30), np.arange(20, 50))]])
def test_splits_that_hold_nothing_out_are_refused(cv):
    with pytest.raises(ValueError, match="cv must"):
        Auto(cv=cv).fit(*simulated(50, 2)[:2])
