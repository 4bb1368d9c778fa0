"""The search for miscalibrated segments, against brute force and known answers."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from every_metric import assert_same
from scipy.special import expit, softmax
from scipy.stats import binom
from support import draw_labels

from fastcal import metrics

pytestmark = pytest.mark.usefixtures("one_thread")


def search(probs, labels, features, **options):
    options = {"draws": 99, "random_state": 0} | options
    return metrics.multicalibration_test(probs, labels, features, **options)


def patients(rows, shift=0.0, seed=0, mean=0.0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"site": random.choice([*"abc"], rows), "age": np.arange(rows) % 60 + 21})
    logits = random.normal(mean, 1, rows)
    truth = expit(logits + shift * ((table.site == "b") & (table.age > 50)).to_numpy())
    return expit(logits), random.random(rows) < truth, table


def by_definition(probs, labels, weights):
    sums = pd.Series(weights * (labels - probs)).groupby(probs).sum().cumsum()
    spread = max(sums.max(), 0) - min(sums.min(), 0)
    return spread / np.sqrt((weights**2 * probs * (1 - probs)).sum())


@pytest.mark.parametrize("has_ties", [False, True])
def test_the_statistic_is_the_largest_over_all_intersections(has_ties):
    random = np.random.default_rng(1)
    table = pd.DataFrame(random.choice([*"xyz"], (400, 4)))
    probs = random.uniform(0.1, 0.9, 400).round(1 if has_ties else 9)
    labels, values = random.random(400) < probs, table.to_numpy()
    masks = [
        (values[:, [*columns]] == np.array(chosen, object)).all(1)
        for depth in range(4)
        for columns in itertools.combinations(range(4), depth)
        for chosen in itertools.product("xyz", repeat=depth)
    ]
    found = [by_definition(probs[x], labels[x], 1.0) for x in masks if x.sum() >= 10]
    test = search(probs, labels, table, bins=400)
    assert test.searched == len(found)
    assert test.statistic == pytest.approx(max(found), rel=1e-5)
    assert search(probs, labels, table).statistic == pytest.approx(max(found), rel=0.1)


@pytest.mark.parametrize("counted", [False, True])
def test_the_pvalue_of_two_coins_is_the_binomial_one(counted):
    """The segments are two sites of 20 fair coins, and all 40."""
    heads = np.arange(21) - 10
    alone, together = np.abs(heads) / 20**0.5, np.abs(heads[:, None] + heads) / 40**0.5
    largest = np.maximum(np.maximum(alone[:, None], alone), together)
    masses = binom.pmf(np.arange(21), 20, 0.5)
    exact = np.outer(masses, masses)[largest >= 5 / 20**0.5 - 1e-9].sum()
    counts, labels, site = [15, 5, 9, 11], np.array([1, 0, 1, 0]), np.array([*"aabb"])
    if counted:
        test = search([0.5] * 4, labels, site, counts=counts, draws=9999)
    else:
        rows = labels.repeat(counts), site.repeat(counts)
        test = search([0.5] * 40, *rows, clusters=range(40), draws=9999)
    assert test.pvalue == pytest.approx(exact, abs=0.01)
    worst = test.segments[0]
    assert (worst.name, worst.rows, worst.forecast, worst.frequency) == (
        "column 0 = a",
        20,
        0.5,
        0.75,
    )


@pytest.mark.parametrize("extra", ["none", "sample_weight", "clusters", "counts"])
def test_a_hidden_intersection_is_named(extra):
    probs, labels, table = patients(3000, 1.5)
    given = np.arange(3000) // 3 if extra == "clusters" else 1 + np.arange(3000) % 7 // 5
    test = search(probs, labels, table, **({} if extra == "none" else {extra: given}))
    worst = test.segments[0]
    assert (worst.name, worst.columns, worst.label) == ("site = b and age > 50", ("site", "age"), 1)
    assert test.pvalue == worst.pvalue == 0.01
    assert test.method == ("redraw" if extra in ("none", "counts") else "multiplier")
    inside = table.eval("site == 'b' and age > 50") & (probs >= worst.low) & (probs <= worst.high)
    weights = given[inside] if extra in ("sample_weight", "counts") else None
    assert worst.frequency == pytest.approx(np.average(labels[inside], weights=weights))
    assert worst.forecast == pytest.approx(np.average(probs[inside], weights=weights))


def test_every_pair_of_twenty_features_is_searched():
    random = np.random.default_rng(0)
    table = random.standard_normal((2000, 20))
    labels = random.random(2000) < 0.5 + 0.2 * np.sign(table[:, 18] * table[:, 19])
    test = search(np.full(2000, 0.5), labels, table)
    assert test.searched == 1000
    assert [x.columns for x in test.segments[:4]] == [("column 18", "column 19")] * 4


def test_a_lean_toward_one_of_many_classes_is_found():
    random = np.random.default_rng(0)
    logits, site = random.standard_normal((1500, 4)), random.choice([*"abc"], 1500)
    labels = draw_labels(softmax(logits + np.outer(site == "c", [0, 0, 1, 0]), 1), random)
    names = dict(enumerate("wxyz"))
    worst = search(logits, labels, {"site": site}, from_logits=True, classes=names).segments[0]
    assert (worst.name, worst.label, worst.pvalue) == ("site = c", "y", 0.01)


DAYS = pd.date_range("2024-01-01", periods=200)
IS_LATE = np.arange(200) >= 100


@pytest.mark.parametrize(
    ("column", "name"),
    [
        (IS_LATE, "x = True"),
        (pd.array(np.where(IS_LATE, None, True), "boolean"), "x is missing"),
        (np.where(IS_LATE, np.nan, np.arange(200)), "x is missing"),
        ([None if late else "a" for late in IS_LATE], "x is missing"),
        (np.where(IS_LATE, np.inf, 0), "x = inf"),
        (np.where(IS_LATE, np.arange(200), 0), "x > 0"),
        (torch.arange(200) / 1000, "x > 0.1"),
        (np.float32(IS_LATE / 10), "x = 0.1"),
        (pd.Categorical(np.where(IS_LATE, 7, np.arange(200) % 5)), "x = 7"),
        (DAYS, "x > 2024-04-09"),
        (DAYS.tz_localize("UTC"), "x > 2024-04-09"),
        (list(DAYS.date), "x > 2024-04-09"),
        (pd.to_timedelta(np.arange(1, 201), "s"), "x > 100 s"),
    ],
)
def test_kinds_of_column(column, name):
    labels = IS_LATE | (np.arange(200) % 2 == 0)
    assert search([0.5] * 200, labels, {"x": column}).segments[0].name == name


def test_forms_of_table_and_the_order_of_rows_do_not_matter():
    probs, labels, table = patients(300, 2)
    expected = search(probs, labels, table)
    for form in (table.to_dict("list"), table.to_records(index=False), table.set_axis([7] * 300)):
        assert search(probs, labels, form) == expected
    for form in (table.to_numpy(), table.to_numpy().tolist()):
        assert search(probs, labels, form).statistic == expected.statistic
    assert_same(search(probs[::-1], labels[::-1], table[::-1]), expected)
    assert search(probs, labels, table.age).segments[0].columns == ("age",)


def test_a_segment_of_rare_events_is_not_drowned_by_single_unlikely_ones():
    probs, labels, table = patients(6000, 1.5, mean=-5)
    noise = np.random.default_rng(1).standard_normal((6000, 6))
    assert search(probs, labels, table.join(pd.DataFrame(noise))).pvalue <= 0.02


def test_a_heavy_site_without_events_is_no_evidence_when_few_are_expected():
    """Every event weighs 1 and most of the weight is on other rows, as if by undersampling."""
    site = np.repeat(["light", "heavy"], [900, 100])
    labels = (np.arange(1000) % 50 == 0) & (site == "light")
    options = {"sample_weight": np.where(site == "heavy", 20, 1), "clusters": range(1000)}
    test = search(np.full(1000, 0.02), labels, site, **options)
    assert test.statistic == pytest.approx(2 / (100 * 0.02 * 0.98) ** 0.5, rel=1e-5)
    assert test.pvalue > 0.1


def test_tiny_and_certain_samples():
    assert search([0.3], [1], [5]).searched == 1
    assert search([0.0, 1.0] * 20, [0, 1] * 20, range(40), clusters=range(40)).pvalue == 1
    wrong = search([0.0] * 40, [1] + [0] * 39, range(40))
    assert (wrong.pvalue, np.isfinite(wrong.statistic)) == (0.01, True)


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (np.zeros((3, 2)), {}, r"shape \[4, D\]"),
        ({"a": [1, 2]}, {}, r"features\['a'\] must have shape \(4,\)"),
        ({}, {}, "at least one column"),
        (pd.DataFrame(np.zeros((4, 2)), columns=["a", "a"]), {}, "different names"),
        ({"a": pd.Series([[1], [2], [3], [4]])}, {}, "one value in each row"),
        ("text", {}, "must be an array"),
        (range(4), {"max_segments": 10**6}, "at most 10,000,000"),
        (range(4), {"level": "canonical"}, "level must be one of"),
    ],
)
def test_bad_input(features, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        search([0.5] * 4, [0, 1, 0, 1], features, **options)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["plain", "undersampled", "clustered"])
def test_the_level_holds_for_rare_events(design):
    pvalues = []
    for seed in range(100):
        probs, labels, table = patients(900, seed=seed, mean=-3.5)
        rows, options = np.arange(900), {}
        if design == "undersampled":
            rows = rows[labels | (np.random.default_rng([seed, 1]).random(900) < 0.2)]
            options = {"sample_weight": np.where(labels[rows], 1, 5)}
        elif design == "clustered":
            rows = rows[:150].repeat(6)
            options = {"clusters": rows}
        given = probs[rows], labels[rows], table.iloc[rows]
        pvalues.append(search(*given, draws=19, bins=8, random_state=seed + 1000, **options).pvalue)
    # A test of level 0.1 rejects more than 18 of 100 times with a chance under 0.005.
    assert np.sum(np.array(pvalues) <= 0.1) <= 18
