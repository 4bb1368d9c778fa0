"""The ICALD adapters, against known truths and direct minimisation."""

import copy
import warnings

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import rel_entr, softmax
from support import draw_labels

import fastcal
from fastcal import metrics
from fastcal.calibrators import ICALDAdapter, ICALDHeadAdapter, TemperatureScaling
from fastcal.ops._cdf import HEAD_PARAMS

pytestmark = pytest.mark.usefixtures("one_thread")


def uneven(rows, seed=0):
    """Each class's centred logit is off by a factor of its own."""
    random = np.random.default_rng(seed)
    logits = 3 * random.standard_normal((rows, 3))
    truth = softmax((logits - logits.mean(1, keepdims=True)) * [1.2, 0.1, 0.3], 1)
    return logits, draw_labels(truth, random), truth


def fit(**options):
    return ICALDAdapter(from_logits=True, random_state=0, **options).fit(*uneven(1500)[:2])


def at_anchor(adapter, anchor, logits):
    adapter = copy.deepcopy(adapter)
    adapter._adapter_ |= {"anchors": torch.tensor([anchor]).double(), "log_weights": torch.zeros(1)}
    return adapter.predict_proba(logits)


def excess_nll(probs, truth):
    return rel_entr(truth, probs).sum(1).mean()


@pytest.fixture(scope="module")
def trained():
    return fit()


def test_recovers_most_of_what_a_temperature_cannot(trained):
    logits, _, truth = uneven(5000, seed=1)
    scaling = TemperatureScaling(from_logits=True).fit(*uneven(1500)[:2])
    ours, theirs = (excess_nll(x.predict_proba(logits), truth) for x in (trained, scaling))
    assert ours < 0.25 * theirs


def test_predicts_at_the_anchor_that_it_reports(trained):
    logits = uneven(50, seed=1)[0]
    expected = at_anchor(trained, trained.anchor_, logits)
    np.testing.assert_allclose(trained.predict_proba(logits), expected, atol=1e-6)


def test_the_penalty_makes_confidence_follow_the_anchor(trained):
    logits, anchors = uneven(500, seed=1)[0], [0.1, 0.3, 0.5]
    with_penalty, without = (
        np.mean([np.abs(at_anchor(adapter, q, logits).max(1) - q) for q in anchors])
        for adapter in (trained, fit(beta=0))
    )
    least = np.mean([max(1 / 3 - q, 0) for q in anchors])
    assert with_penalty - least < 0.5 * (without - least)


def test_mean_is_the_integral_over_anchors():
    adapter, logits = fit(anchor="mean", beta=0), uneven(50, seed=1)[0]
    assert (adapter.anchor_, adapter.n_epochs_ > 0) == ("mean", True)
    adapter._adapter_["anchor_to_shared"] -= 0.05  # only the penalty would train these
    probs = [at_anchor(adapter, (step + 0.5) / 100, logits) for step in range(100)]
    assert np.abs(probs[0] - probs[-1]).max() > 0.01
    np.testing.assert_allclose(adapter.predict_proba(logits), np.mean(probs, 0), atol=1e-4)


def test_shared_ald_factors_are_those_of_least_nll():
    raw = torch.randn(2000, 9, dtype=torch.float64)
    theta, log_sigma, log_kappa = raw.chunk(3, 1)

    def probs(logs):
        scaled = theta * np.exp(logs[0]), (log_sigma + logs[1]).exp(), (log_kappa + logs[2]).exp()
        return fastcal.reference.ald_probs(*scaled, t0=0.2).numpy()

    labels = draw_labels(probs([0.7, -0.5, 0.3]), np.random.default_rng(0))
    best = minimize(lambda logs: metrics.nll(probs(logs), labels), np.zeros(3), method="Powell")
    adapter = ICALDHeadAdapter(t0=0.2, learning_rate=1e-14, random_state=0).fit(raw, labels)
    assert adapter.n_epochs_ == 0
    np.testing.assert_allclose(adapter.predict_proba(raw), probs(best.x), atol=0.01)
    assert metrics.nll(adapter.predict_proba(raw), labels) < best.fun + 1e-5


@pytest.mark.filterwarnings("ignore:the held-out NLL was still falling")
@pytest.mark.parametrize("family", HEAD_PARAMS)
def test_leaves_a_calibrated_head_of_any_family_nearly_alone(family):
    head, features = fastcal.nn.DistributionHead(8, 3, family=family), 2 * torch.randn(2000, 8)
    raw, truth = head.raw(features), head(features).detach().exp().numpy()
    labels = draw_labels(truth, np.random.default_rng(0))
    adapter = ICALDHeadAdapter(family=head.family, t0=head.t0, max_epochs=2, random_state=0)
    assert excess_nll(adapter.fit(raw, labels).predict_proba(raw).numpy(), truth) < 0.005


def test_an_overconfident_ald_head_is_repaired_as_by_a_temperature():
    head, features = fastcal.nn.DistributionHead(8, 3, t0=0.2), 3 * torch.randn(100, 8)
    raw, logits = head.requires_grad_(False).raw(features), head(features)
    labels = draw_labels((logits / 3).softmax(1).numpy(), np.random.default_rng(0))
    expected = TemperatureScaling(from_logits=True).fit(logits, labels).predict_proba(logits)
    adapter = ICALDHeadAdapter(t0=0.2, random_state=0).fit(raw, labels)
    torch.testing.assert_close(adapter.predict_proba(raw), expected, rtol=0, atol=2e-3)


def test_a_head_does_not_learn_repeated_rows_by_heart():
    logits, labels, truth = uneven(2150)
    outputs = np.hstack([np.log(truth), logits])
    adapter = ICALDHeadAdapter(family="softmax", feature_columns=3, random_state=0)
    adapter.fit(outputs[:150].repeat(8, 0), labels[:150].repeat(8))
    assert excess_nll(adapter.predict_proba(outputs[150:]), truth[150:]) < 0.05


def test_features_repair_what_the_outputs_do_not_show():
    random = np.random.default_rng(0)
    logits, features = 3 * random.standard_normal((4000, 3)), random.standard_normal((4000, 2))
    truth = softmax(logits * np.where(features[:, :1] > 0, 0.2, 1), 1)
    labels = draw_labels(truth, random)
    errors = []
    for columns in (0, 2):
        outputs = np.hstack([logits, features[:, :columns]])
        adapter = ICALDHeadAdapter(family="softmax", feature_columns=columns, random_state=0)
        adapter.fit(outputs[:1500], labels[:1500])
        errors.append(excess_nll(adapter.predict_proba(outputs[1500:]), truth[1500:]))
    assert errors[1] < 0.5 * errors[0]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("beta", -1),
        ("anchors", 0),
        ("anchor", 0.5),
        ("hidden_features", 0),
        ("learning_rate", 0),
        ("max_epochs", 1.5),
        ("family", "cauchy"),
        ("t0", np.nan),
        ("feature_columns", -1),
        ("feature_columns", 1),
        ("feature_columns", 12),
    ],
)
def test_bad_options_are_named(name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        ICALDHeadAdapter(**{name: value}).fit(torch.randn(30, 9), torch.arange(30) % 3)


@pytest.mark.parametrize("family", HEAD_PARAMS)
def test_no_head_turns_certain_on_rows_that_are_all_right(family):
    torch.manual_seed(0)
    head = fastcal.nn.DistributionHead(8, 2, family).requires_grad_(False)
    features = torch.randn(60, 8)
    labels, raw = head(features).argmax(1), head.raw(features)
    adapter = ICALDHeadAdapter(family=family, random_state=0)
    with warnings.catch_warnings(record=True):  # some families have a best finite scale
        adapter.fit(raw, labels)
    assert metrics.nll(adapter.predict_proba(raw), labels) > 0.9 / 61
