import itertools

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.isotonic import IsotonicRegression
from support import draw_labels, real_predictions

from fastcal import metrics
from fastcal.calibrators import IterativePartitioning
from fastcal.calibrators.binning._partition_tree import grow
from fastcal.calibrators.binning._partitioning import simplex_grid

pytestmark = pytest.mark.usefixtures("one_thread")


def sample(rows, classes, seed=0):
    random = np.random.default_rng(seed)
    logits = 1.5 * random.standard_normal((rows, classes))
    return softmax(logits, 1), draw_labels(softmax(logits, 1), random)


def tree_values(probs, labels, candidates):
    tree = grow(probs, np.eye(probs.shape[1])[labels], candidates, lambda share: None)
    nodes = np.zeros(len(probs), int)
    for _ in range(tree.depth):
        nodes = tree.children[nodes, (probs - tree.thresholds[nodes]).argmax(1)]
    return tree.values[nodes]


def is_monotone(probs, fitted, threshold):
    cells = (probs - threshold).argmax(1)
    for i, j in itertools.combinations(np.unique(cells), 2):
        gaps = fitted[:, i] - fitted[:, j]
        if gaps[cells == i].min() < gaps[cells == j].max() - 1e-10:
            return False
    return True


def brute_force(probs, labels, candidates):
    """The paper's algorithm, with every candidate tried afresh in every round."""
    targets, used = np.eye(probs.shape[1])[labels], []
    fitted = np.tile(targets.mean(0), (len(probs), 1))
    leaves, homes = np.zeros(len(probs), int), np.zeros(len(candidates), int)
    while True:
        best = 1e-9, None, None
        for index, threshold in enumerate(candidates):
            new, cells = fitted.copy(), (probs - threshold).argmax(1)
            for cell in np.unique(cells[leaves == homes[index]]):
                rows = (leaves == homes[index]) & (cells == cell)
                new[rows] = targets[rows].mean(0)
            gain = np.abs(new - fitted).sum()
            if gain > best[0] + 1e-9 and all(
                is_monotone(probs, new, g) for g in [threshold, *used]
            ):
                best = gain, index, new
        if best[1] is None:
            return fitted
        threshold, leaf, fitted = candidates[best[1]], homes[best[1]], best[2]
        used.append(threshold)
        for owners, points in (leaves, probs), (homes, candidates):
            inside = owners == leaf
            owners[inside] = 100 * len(used) + (points[inside] - threshold).argmax(1)


@pytest.mark.parametrize(("classes", "seed"), [(3, 0), (3, 1), (3, 2), (4, 0), (4, 1), (9, 0)])
def test_search_matches_brute_force(classes, seed):
    probs, labels = sample(100 * classes, classes, seed)
    candidates = np.random.default_rng(seed).dirichlet(np.ones(classes), 120)
    expected = brute_force(probs, labels, candidates)
    assert len(np.unique(expected, axis=0)) >= classes
    np.testing.assert_allclose(tree_values(probs, labels, candidates), expected, atol=1e-12)


def test_two_classes_give_isotonic_regression_directly_and_by_search():
    probs, labels = sample(300, 2)
    scores = probs[:, 1].round(2)
    expected = IsotonicRegression().fit_transform(scores, labels)
    fit = IterativePartitioning(smoothing=0).fit(scores, labels)
    np.testing.assert_allclose(fit.predict_proba(scores)[:, 1], expected, atol=1e-12)
    assert fit.n_regions_ == len(np.unique(expected))
    searched = tree_values(np.stack([1 - scores, scores], 1), labels, simplex_grid(2, 1000))
    np.testing.assert_allclose(searched[:, 1], expected, atol=1e-12)


def test_two_classes_step_midway_and_clip():
    fit = IterativePartitioning(smoothing=0.1).fit([0, 0.1, 0.3, 0.4], [0, 0, 1, 1])
    np.testing.assert_allclose(fit.predict_proba([0.19, 0.21, 0.5])[:, 1], [0.05, 0.95, 0.95])


@pytest.mark.parametrize("classes", [3, 4, 6])
def test_each_region_predicts_its_mean_label(classes):
    (probs, labels), (new, truth) = sample(600, classes), sample(600, classes, 1)
    fit = IterativePartitioning(smoothing=0, random_state=0).fit(probs, labels)
    values, regions = np.unique(fit.predict_proba(probs), axis=0, return_inverse=True)
    means = [np.eye(classes)[labels[regions.ravel() == r]].mean(0) for r in range(len(values))]
    np.testing.assert_allclose(values, means, atol=1e-12)
    assert metrics.brier(fit.predict_proba(new), truth) < 1.15 * metrics.brier(new, truth)


def test_empty_cell_has_its_parents_value_and_ties_go_to_the_lowest_class():
    probs = np.array([[0.5, 0.3, 0.2]] * 3 + [[0.2, 0.6, 0.2]])
    tree = grow(probs, np.eye(3)[[0, 0, 2, 1]], probs[:1], lambda share: None)
    expected = [[2 / 3, 0, 1 / 3], [0, 1, 0], [0.5, 0.25, 0.25]]
    np.testing.assert_allclose(tree.values[tree.children[0]], expected)


def test_drawn_candidates_follow_the_seed_and_not_the_rows():
    probs, labels = sample(300, 5)
    counts = np.random.default_rng(0).integers(1, 3, 300)

    def answer(seed, *data, **options):
        fit = IterativePartitioning(n_candidates=300, random_state=seed).fit(*data, **options)
        return fit.predict_proba(probs)

    expected = answer(0, probs, labels, sample_weight=counts)
    repeated = probs.repeat(counts, 0)[::-1], labels.repeat(counts)[::-1]
    np.testing.assert_allclose(answer(0, *repeated), expected)
    assert not np.allclose(answer(1, *repeated), expected)


def test_file_sorted_by_label(data_folder):
    probs, labels, _ = real_predictions(data_folder, "imdb_cleanlab")
    orders = slice(None), np.random.default_rng(0).permutation(len(labels))
    fits = (IterativePartitioning().fit(probs[order], labels[order]) for order in orders)
    np.testing.assert_array_equal(*(fit.predict_proba(probs) for fit in fits))


def test_limits_are_named():
    with pytest.raises(ValueError, match=r"at most 32 classes, got 33\. Isotonic"):
        IterativePartitioning().fit(*sample(10, 33))
    with pytest.raises(ValueError, match=r"at most 22917 rows .* Lower n_candidates"):
        IterativePartitioning().fit(*sample(23_000, 4))
    for count in 0, 10**6:
        with pytest.raises(ValueError, match="n_candidates must be at"):
            IterativePartitioning(n_candidates=count).fit(*sample(10, 3))
