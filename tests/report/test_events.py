"""Two classes: the ratio, the intercept and the slope, and what the report says of them."""

import re

import numpy as np
import pytest
from known_truth import rare_event, undersampled
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit
from scipy.stats import binom, binomtest, chi2
from sklearn.linear_model import LogisticRegression

import fastcal
from fastcal._report._events import judge_event
from fastcal._report._words import percent, points
from fastcal.metrics import read

pytestmark = [pytest.mark.usefixtures("one_thread"), pytest.mark.filterwarnings("error")]
PROBS, LABELS, _ = rare_event(seed=1)
RISK = PROBS[:, 1]
KEYS = ("observed_over_expected", "intercept", "slope")


def judged(probs, labels, **options):
    return judge_event(read(probs, labels, options), [0, 1], [])


@pytest.fixture(scope="module")
def tripled():
    return fastcal.report(3 * RISK, LABELS, method=None)


def test_a_tripled_risk_is_called_overstated(tripled):
    found, fold = tripled.to_dict(), 3 * RISK.sum() / LABELS.sum()
    assert tripled.verdict.startswith(f"The risk of class 1 is overstated about {fold:.1f}-fold")
    assert found["verdict"]["kind"] == "miscalibrated"
    assert not re.search("confiden|to be right|under 1 point", str(found["verdict"]).lower())
    low, high = found["intervals"]["observed_over_expected"]
    assert low < 1 / 3 < high < 0.6
    assert found["event_pvalue"] < 1e-6


def test_the_diagram_spreads_a_rare_event(tripled):
    bins = tripled.to_dict()["reliability"]
    assert sum(row["frequency"] > 0 for row in bins) >= 4
    assert np.ptp([row["rows"] for row in bins]) <= 1
    across = [float(x) for x in re.findall(r'<circle cx="([\d.]+)"', tripled.to_html())]
    assert np.ptp(across) > 120  # of 300


def test_a_rare_class_0_gives_the_same(tripled):
    mirrored = fastcal.report(1 - 3 * RISK, 1 - LABELS, method=None)
    assert mirrored.verdict == tripled.verdict.replace("class 1", "class 0")
    for key in KEYS:
        ends = tripled.to_dict()["intervals"][key]
        assert mirrored.to_dict()["intervals"][key] == pytest.approx(ends, rel=1e-4)
    points_of = re.compile("<polyline.*?>").findall
    assert points_of(mirrored.to_html()) == points_of(tripled.to_html())


def test_a_slope_alone_is_evidence(monkeypatch):
    monkeypatch.setattr("fastcal._report._findings.pvalues", lambda totals: [1.0])
    forecasts = RISK**2.2 * LABELS.sum() / (RISK**2.2).sum()
    found = fastcal.report(forecasts.clip(0, 0.9), LABELS, method=None, bandwidth=1e6).to_dict()
    assert found["pvalue"] > 0.05
    assert found["verdict"]["kind"] == "miscalibrated"
    assert "class 1 are too extreme" in found["verdict"]["headline"]


def test_swapped_classes_are_named():
    assert "run backwards" in fastcal.report(1 - RISK, LABELS, method=None).verdict


@pytest.mark.parametrize("weighted", [False, True])
def test_the_fit_is_scikit_learns(weighted):
    logits, weights = 1.5 * logit(RISK) + 2, 1 + np.arange(5000) % 4 * weighted
    fit = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    fit.fit(logits[:, None], LABELS, weights)
    found = judged(logits, LABELS, from_logits=True, sample_weight=weights)
    expected = weights @ LABELS / (weights @ expit(logits)), fit.intercept_[0], fit.coef_[0, 0]
    assert [found[key].estimate for key in KEYS] == pytest.approx(expected, abs=1e-4)


def test_the_intervals_are_the_profile_likelihoods():
    # With two forecasts the fit is saturated, so the variance seen is the one that it implies.
    logits, labels = np.repeat([-4.0, -2.0], 200), np.arange(400) % 200 < np.repeat([2, 9], 200)
    found = judged(expit(logits), labels)

    def deviance(intercept, slope):
        return 2 * np.logaddexp(0, np.where(labels, -1, 1) * (intercept + slope * logits)).sum()

    least = deviance(found["intercept"].estimate, found["slope"].estimate)
    ends = [minimize_scalar(deviance, args=(slope,)).fun for slope in found["slope"][1:]]
    ends += [minimize_scalar(lambda x, a=a: deviance(a, x)).fun for a in found["intercept"][1:]]
    assert np.array(ends) - least == pytest.approx(chi2.ppf(0.95, 1), abs=1e-4)


@pytest.mark.parametrize("events", [0, 1, 7])
def test_a_constant_forecast_has_the_binomial_ratio_and_no_slope(events):
    found, exact = judged([0.002] * 1000, np.arange(1000) < events), binomtest(events, 1000)
    ends = np.array(exact.proportion_ci()) / 0.002
    assert found["observed_over_expected"] == pytest.approx((events / 2, *ends))
    assert found["slope"] is found["intercept"] is None


@pytest.mark.parametrize("labels", [[0, 0, 0, 1, 1], [1, 1, 0, 0, 0], [0, 0, 1, 1, 1], [0] * 5])
def test_separable_rows_have_no_slope(labels):
    report = fastcal.report([0.1, 0.2, 0.2, 0.3, 0.4], labels, method=None)
    assert report.to_dict()["slope"] is None
    assert "no intercept or slope" in str(report)


def test_certain_forecasts_count_in_the_ratio_alone():
    found = judged([*RISK, 0, 0, 1], [*LABELS, 1, 0, 1])
    assert found["slope"] == pytest.approx(judged(RISK, LABELS)["slope"])
    ratio = found["observed_over_expected"].estimate
    assert ratio == pytest.approx((LABELS.sum() + 2) / (RISK.sum() + 1))
    report = fastcal.report([0.0] * 200, [1] + [0] * 199, method=None)
    assert report.verdict.startswith("The risk of class 1 is understated: ")


@pytest.mark.parametrize("case", ["few events", "undersampled", "copies"])
def test_the_intervals_hold_their_level(case):
    runs, covered = 40, np.zeros(3)
    for seed in range(runs):
        probs, labels, _, weights = undersampled(0.02, seed)
        options = {"sample_weight": weights}
        if case != "undersampled":
            copies = np.arange(600).repeat(10 if case == "copies" else 1)
            probs, labels = (x[copies] for x in rare_event(600, seed=seed)[:2])
            options = {"clusters": copies} if case == "copies" else {}
        found = judged(probs, labels, **options)
        for index, (key, truth) in enumerate(zip(KEYS, (1, 0, 1), strict=True)):
            covered[index] += found[key] is None or found[key].low <= truth <= found[key].high
    assert covered.min() >= binom.ppf(0.005, runs, 0.95)


def test_small_numbers_keep_two_digits():
    shares = 0, 0.0004, 0.00001234, 0.00996, 0.5, 0.99996
    assert " ".join(map(percent, shares)) == "0.0% 0.040% 0.0012% 1.0% 50.0% 99.9960%"
    assert points(0.000004, 0.00002) == "0.0004 to 0.0020"


def test_under_a_point_does_not_reassure_about_a_fivefold_error():
    verdict = fastcal.Report.from_confidence(
        [0.999] * 2, [1, 0], counts=[99_500, 500], method=None
    ).to_dict()["verdict"]
    assert "wrong 5.0 times as often" in verdict["details"]
    assert "under 1 point" not in verdict["details"]
