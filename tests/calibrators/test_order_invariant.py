"""The order-invariant network, and the training that it shares with the ICALD adapters."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning
from support import draw_labels

from fastcal import metrics
from fastcal._core import Predictions
from fastcal.calibrators import ICALDAdapter, OrderInvariantNetwork, TemperatureScaling
from fastcal.calibrators.solvers._descent import Descent

pytestmark = pytest.mark.usefixtures("one_thread")
both = pytest.mark.parametrize("kind", [OrderInvariantNetwork, ICALDAdapter])


def calibrated(rows, seed=0):
    random = np.random.default_rng(seed)
    logits = 1.5 * random.standard_normal((rows, 4))
    return logits, draw_labels(softmax(logits, 1), random)


def bent(rows, seed=0):
    """The top gap is 5 times too wide and the others are right, so no temperature fits."""
    truth, labels = calibrated(rows, seed)
    second = np.sort(truth, 1)[:, -2:-1]
    return truth + 4 * (truth - second).clip(0), labels, truth


def fit(logits, labels, kind=OrderInvariantNetwork, **options):
    return kind(from_logits=True, random_state=0, **options).fit(logits, labels)


@pytest.fixture(scope="module")
def trained():
    network = fit(*bent(3000)[:2], hidden_features=(32, 32))
    assert network.n_epochs_ > 0
    return network


def test_recovers_most_of_what_a_temperature_cannot(trained):
    logits, labels, truth = bent(20000, seed=1)
    scaling = TemperatureScaling(from_logits=True).fit(*bent(3000)[:2])
    best = metrics.nll(truth, labels, from_logits=True)
    ours, theirs = (metrics.nll(x.predict_proba(logits), labels) for x in (trained, scaling))
    assert ours - best < 0.25 * (theirs - best)


def test_keeps_ranks_and_ties_and_follows_a_permutation_for_any_weights():
    random = np.random.default_rng(0)
    network = fit(*calibrated(19), hidden_features=[8])
    for name in ("weight1", "bias1"):
        network._network_[name] = 0.5 * torch.randn_like(network._network_[name])
    logits = random.integers(-3, 3, (500, 4)).astype(float)
    probs, order = network.predict_proba(logits), [2, 0, 3, 1]
    np.testing.assert_array_equal(rankdata(probs, axis=1), rankdata(logits, axis=1))
    np.testing.assert_allclose(network.predict_proba(logits[:, order]), probs[:, order], rtol=1e-9)
    network._network_["bias1"] -= 1e4  # softplus underflows
    probs = network.predict_proba(logits)
    np.testing.assert_array_equal(rankdata(probs, axis=1), rankdata(logits, axis=1))


def test_gradients_reach_the_logits(trained):
    logits = torch.tensor(bent(4, seed=2)[0], requires_grad=True)
    assert torch.autograd.gradcheck(trained.to_module(), logits)


@both
@pytest.mark.parametrize("told", [False, True])
def test_repeated_rows_are_not_learnt_by_heart(kind, told):
    (logits, labels), fresh = calibrated(150), calibrated(2000, seed=1)
    logits, labels, names = (x.repeat(8, 0) for x in (logits, labels, np.arange(150)))
    if told:  # These are no exact copies, so only their names can tell.
        logits = logits + 1e-3 * np.random.default_rng(0).standard_normal(logits.shape)
    network = kind(from_logits=True, random_state=0)
    probs = network.fit(logits, labels, clusters=names if told else None).predict_proba(fresh[0])
    assert metrics.nll(probs, fresh[1]) < 1.05 * metrics.nll(*fresh, from_logits=True)


@both
@pytest.mark.filterwarnings("ignore:the held-out NLL was still falling")
def test_counts_equal_repeated_rows(kind):
    logits, _, truth = bent(60)
    counts = np.random.default_rng(0).multinomial(40, softmax(truth, 1)).ravel()
    logits, labels = logits.repeat(4, 0), np.tile(np.arange(4), 60)
    options = {"from_logits": True, "random_state": 0, "max_epochs": 20}
    options["hidden_features"] = 8 if kind is ICALDAdapter else [8]
    counted = kind(**options).fit(logits, labels, counts=counts)
    repeated = kind(**options).fit(logits.repeat(counts, 0), labels.repeat(counts))
    assert counted.n_epochs_ > 0
    np.testing.assert_allclose(counted.predict_proba(logits), repeated.predict_proba(logits))


@both
@pytest.mark.parametrize("rows", [19, 90])
def test_is_temperature_scaling_with_few_errors(kind, rows):
    logits, labels = calibrated(rows)
    network = fit(3 * logits, labels, kind)
    scaling = TemperatureScaling(from_logits=True).fit(3 * logits, labels)
    assert network.n_epochs_ == 0
    # Its search stops within 0.2% of the best temperature, and a probability moves by less.
    np.testing.assert_allclose(
        network.predict_proba(3 * logits), scaling.predict_proba(3 * logits), atol=2e-3
    )


@both
@pytest.mark.parametrize("factor", [0.05, 20])
def test_undoes_a_known_temperature(kind, factor):
    logits, labels = calibrated(2000)
    probs = fit(factor * logits, labels, kind).predict_proba(factor * logits)
    assert np.abs(probs - softmax(logits, 1)).mean() < 0.02


@both
@pytest.mark.parametrize("case", ["negated", "separable"])
def test_warns_when_no_scale_is_best(kind, case):
    logits, labels = calibrated(60)
    train = (-logits, labels) if case == "negated" else (logits, logits.argmax(1))
    with pytest.warns(ConvergenceWarning, match="no finite scale"):
        network = fit(*train, kind)
    assert np.isfinite(network.predict_proba(logits)).all()


@both
@pytest.mark.parametrize("rows", [10, 60, 1000])
def test_rows_that_are_all_right_give_only_the_certainty_of_their_number(kind, rows):
    logits = calibrated(rows)[0]
    labels = logits.argmax(1)
    with pytest.warns(ConvergenceWarning, match="every row is right"):
        network = fit(logits, labels, kind)
    assert network.n_epochs_ == 0
    assert metrics.nll(network.predict_proba(logits), labels) == pytest.approx(1 / (rows + 1), 0.05)


@both
def test_a_model_that_is_sure_and_right_is_left_alone(kind):
    labels = np.arange(60) % 4
    logits = 9.0 * np.eye(4)[labels]
    with pytest.warns(ConvergenceWarning, match="every row is right"):
        network = fit(logits, labels, kind)
    np.testing.assert_allclose(network.predict_proba(logits), softmax(logits, 1))


@both
def test_warns_when_stopped_early(kind):
    with pytest.warns(ConvergenceWarning, match="max_epochs=1"):
        assert fit(*bent(3000)[:2], kind, max_epochs=1).n_epochs_ == 1


@both
def test_training_that_diverges_is_dropped(kind):
    logits, labels = calibrated(300)
    network = fit(logits, labels, kind, learning_rate=1e200)
    assert network.n_epochs_ == 0
    assert np.isfinite(network.predict_proba(logits)).all()


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_held_out_gain_counts_only_if_the_training_rows_share_it(is_shared):
    def losses(network, rows):
        return (network["x"] - 1).square().expand(len(rows))

    def judged(network, rows):
        sign = 1 if is_shared or len(rows) == 20 else -1  # 20 rows are held out
        return sign * losses(network, rows)[:, None]

    start, rows = {"x": torch.zeros(1).double()}, torch.arange(100)
    examples = Predictions(torch.zeros(100, 2), range(100), rows % 2, None, True, 2)
    masks = {"is_held": rows < 20, "is_wrong": rows % 2 == 1}
    descent, random = Descent(0.1, 0, 10, 20), np.random.default_rng(0)
    network, _, epochs, _ = descent.run(start, losses, judged, examples, 1, random, **masks)
    assert (epochs > 0) == is_shared
    assert float(network["x"]) == pytest.approx(int(is_shared), abs=0.01)


@pytest.mark.parametrize(
    ("name", "value"),
    [("hidden_features", 8), ("hidden_features", (0,)), ("learning_rate", 0), ("max_epochs", 0)],
)
def test_bad_options_are_named(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        fit(*calibrated(30), **{name: value})
