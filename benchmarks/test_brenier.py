"""Brenier isotonic regression beside its published recipe. Answers are checked first."""

import time
from functools import partial

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.cluster import KMeans

from fastcal.calibrators import BrenierIsotonic

ot = pytest.importorskip("ot")
CELLS, FLOOR = 15, 100


def predictions(rows, classes):
    """Overconfident probabilities, and labels."""
    random = np.random.default_rng(0)
    logits = 2 * random.standard_normal((rows, classes))
    return softmax(logits, 1), random.multinomial(1, softmax(logits / 1.5, 1)).argmax(1)


def objective(support, probs, targets):
    rows, support = len(probs), support.reshape(-1, probs.shape[1])
    plan = ot.emd(ot.unif(rows), ot.unif(len(support)), ot.dist(probs, support), 10**8)
    return np.square(targets - rows * plan @ support).sum() / rows


def recipe(probs, targets, start):
    """Han Bao's: SLSQP on the simplex, with finite differences of the objective."""
    sums = np.kron(np.eye(len(start)), np.ones(probs.shape[1]))
    simplex = {"type": "eq", "fun": lambda support: sums @ support - 1, "jac": lambda _: sums}
    options = {"method": "SLSQP", "bounds": [(0, 1)] * start.size, "constraints": simplex}
    began = time.perf_counter()
    result = minimize(objective, start.ravel(), (probs, targets), **options)
    return result.fun, time.perf_counter() - began


def race_recipe(race, work, probs, labels):
    targets = np.eye(probs.shape[1])[labels]
    # The recipe names no start. It gets the better objective and the shorter time of two.
    starts = (
        np.random.default_rng(0).dirichlet(np.ones(probs.shape[1]), CELLS),
        KMeans(CELLS, random_state=0).fit(probs).cluster_centers_,
    )
    theirs, seconds = np.min([recipe(probs, targets, start) for start in starts], 0)
    fits = [BrenierIsotonic(n_cells=CELLS, random_state=s).fit(probs, labels) for s in range(5)]
    ours = max(objective(fit.support_, probs, targets) for fit in fits)
    assert ours <= 1.005 * theirs

    work = f"{work}; objective {ours / theirs - 1:+.1%}"
    race("brenier", work, partial(fits[0].fit, probs, labels), {"SLSQP": seconds}, {"SLSQP": FLOOR})


@pytest.mark.parametrize("rows", [1000, pytest.param(2000, marks=pytest.mark.long)])
@pytest.mark.parametrize("classes", [3, pytest.param(10, marks=pytest.mark.long)])
def test_against_slsqp(race, rows, classes):
    race_recipe(race, f"{rows} x {classes}", *predictions(rows, classes))


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.*takes accuracy from")
def test_against_slsqp_on_confident_scores(race, real_logits):
    logits, labels = real_logits("cifar10_resnet50_val", 1000)
    race_recipe(race, "1000 x 10, ResNet-50", softmax(logits.double().numpy(), 1), labels.numpy())


def checked_fit(rows):
    probs, labels = predictions(rows, 10)
    calibrator = BrenierIsotonic(n_cells=50, smoothing=0, random_state=0).fit(probs, labels)
    # POT is too slow here. A plan is optimal if its cells are equal and no cycle of moves gains.
    fitted = calibrator.predict_proba(probs)
    cells, costs = (
        ot.dist(fitted, calibrator.support_).argmin(1),
        ot.dist(probs, calibrator.support_),
    )
    assert np.bincount(cells).tolist() == [rows // 50] * 50
    moves = np.stack([(costs[cells == j] - costs[cells == j, j, None]).min(0) for j in range(50)])
    for via in range(50):
        moves = np.minimum(moves, moves[:, via, None] + moves[via])
    assert moves.diagonal().min() > -1e-6
    assert calibrator.objective_ == pytest.approx(
        np.square(fitted - np.eye(10)[labels]).sum() / rows
    )
    return partial(calibrator.fit, probs, labels)


@pytest.mark.long
def test_growth_with_the_rows(race):
    work, usual = "`brenier` 100,000 x 10 in 50 cells, 10 times the work", "times the time"
    race("growth", work, checked_fit(100_000), {usual: checked_fit(10_000)}, {usual: 1 / 15})
