import numpy as np
import pytest
from scipy.special import expit, softmax

import fastcal
from fastcal.metrics import read, with_copies


def clusters_of(probs, labels, **options):
    found = with_copies(read(probs, labels, options)).clusters
    return None if found is None else found.numpy()


def drawn(random, rows, classes):
    logits = 1.5 * random.normal(size=(rows, classes))
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(1)


@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize(("rows", "copies"), [(100, 2), (100, 10), (30_000, 3)])
@pytest.mark.parametrize("classes", [2, 5])
def test_copies_are_found_in_any_order(classes, rows, copies, from_logits):
    random = np.random.default_rng(0)
    logits, labels = drawn(random, rows, classes)
    source = random.permutation(np.arange(rows).repeat(copies))
    scores = logits if from_logits else softmax(logits, 1)
    found = clusters_of(scores[source], labels[source], from_logits=from_logits)
    assert len(set(zip(found, source, strict=True))) == len(set(found)) == rows


@pytest.mark.parametrize("sharpness", [0.2, 1, 5, 1000, -3])
@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_coarse_scores_are_no_copies_however_wrong_they_are(decimals, sharpness):
    random = np.random.default_rng(0)
    for rows in [30, 300, 3000] * 5:
        logits = random.normal(size=rows)
        labels = random.random(rows) < expit(sharpness * logits)
        assert clusters_of(expit(logits).round(decimals), labels) is None


def test_one_default_score_that_is_always_wrong_stays_evidence():
    random = np.random.default_rng(0)
    probs = np.append(random.random(500), [0.9] * 500)
    assert clusters_of(probs, np.append(random.random(500) < probs[:500], [0] * 500)) is None


@pytest.mark.parametrize(("score", "share", "sets"), [(0.5, 0.5, 40), (0, 0, 40), (0.5, 1, 1)])
def test_a_score_that_many_rows_share_is_cut_into_sets_of_copies(score, share, sets):
    random = np.random.default_rng(0)
    probs = random.random(100)
    labels = np.append(random.random(100) < probs, random.random(40) < share).repeat(5)
    found = clusters_of(np.append(probs, [score] * 40).repeat(5), labels)
    assert len(set(found)) == len(set(zip(found, labels, strict=True))) == 100 + sets


@pytest.mark.parametrize("name", ["accuracy_interval", "ece_interval", "calibration_test"])
def test_one_cluster_is_refused(name):
    with pytest.raises(ValueError, match="clusters"):
        getattr(fastcal.metrics, name)([0.2, 0.4, 0.6, 0.8], [0, 1, 0, 1], clusters=[7] * 4)
