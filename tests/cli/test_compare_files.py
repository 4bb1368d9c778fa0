"""fastcal compare agrees with Python, and notices files that cannot be paired."""

import json

import numpy as np
import pytest
from command_line import (
    CHANCE,
    HAPPENED,
    LABELS,
    LOGITS,
    NAMES,
    PETS,
    PROBS,
    choices,
    per_class,
    refusal,
    succeed,
    write,
)
from scipy.special import logit, softmax

from fastcal import metrics

SOFT, IDS = softmax(LOGITS / 1.5, axis=1), np.arange(120)
A = {"image_id": IDS, "label": NAMES, **per_class("p_{}")}
B = {"image_id": IDS, "label": NAMES, **per_class("p_{}", values=SOFT)}


def assert_compares(command, a=PROBS, b=SOFT, labels=LABELS, **options):
    found = json.loads(succeed(f"compare {command} --json").out)
    for name, interval in metrics.compare(a, b, labels, random_state=0, **options).items():
        assert [found[name][x] for x in ("difference", "low", "high")] == pytest.approx(interval)
        assert found[name]["b"] - found[name]["a"] == pytest.approx(interval.estimate)


def test_the_figures_are_those_from_python():
    weights, patients = 1 + IDS % 3, IDS // 4
    write(A | {"w": weights, "patient": patients}, "a.csv")
    assert_compares(f"a.csv {write(B, 'b.csv')}")
    flags = "--weight w --clusters patient"
    assert_compares(f"a.csv b.csv {flags}", sample_weight=weights, clusters=patients)
    assert_compares("a.csv b.csv --counts w", counts=weights)


def test_the_table_says_which_is_better():
    write(A | per_class("p_{}", values=softmax(9 * LOGITS, axis=1)), "a.csv")
    write(B, "b.csv")
    for files, better in (("a.csv b.csv", "B"), ("b.csv a.csv", "A")):
        lines = {x.split()[0]: x for x in succeed(f"compare {files}").out.splitlines() if x}
        assert lines["NLL"].endswith(f"{better} is better")
        assert lines["Accuracy"].endswith("no clear difference")


def test_classes_are_matched_by_name_on_any_scale():
    write(A, "a.csv")
    write({"label": NAMES, **per_class("logit_{}", np.roll(PETS, 1), np.roll(LOGITS / 1.5, 1, 1))})
    assert_compares("a.csv in.csv")
    assert_compares(f"a.csv {write({'y': LABELS, **per_class('p{}', range(3), SOFT)})}")


def test_lone_scores_may_be_for_opposite_classes():
    names = np.array(["dog", "cat"])[HAPPENED]
    write({"label": names, "p_cat": CHANCE}, "a.csv")
    for column in ({"p_dog": 1 - SOFT[:, 0]}, {"logit_dog": -logit(SOFT[:, 0])}):
        assert_compares(f"a.csv {write({'label': names} | column)}", CHANCE, SOFT[:, 0], HAPPENED)


def test_one_file_may_hold_both_models():
    write(A | per_class("calibrated_{}", values=SOFT))
    assert_compares("in.csv in.csv --scores 'p_*' --b-flags='--scores calibrated_*'")
    assert "the same scores" in succeed("compare in.csv in.csv --scores 'p_*'").out


def test_a_question_about_b_is_answered_for_b_alone():
    write(A, "a.csv")
    write(B | per_class("prob_{}"))
    assert_compares(f"a.csv in.csv {choices('compare a.csv in.csv')[0]}")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({k: x[1:] for k, x in B.items()}, "A has 120 rows, but B has 119"),
        ({k: x[::-1] for k, x in B.items() if k != "image_id"}, "A has another label"),
        (B | {"image_id": np.r_[1, 0, IDS[2:]]}, "line 2 (the first of 2 rows): 'image_id'"),
        ({"label": HAPPENED, "p": CHANCE}, "but B's are '0', '1'"),
        ({"label": 2 - LABELS, **per_class("p{}", range(3), SOFT[:, ::-1])}, "A's classes are"),
        ({"correct": HAPPENED, "confidence": PROBS.max(1)}, "every class's probability"),
    ],
)
def test_files_that_cannot_be_paired(columns, message):
    assert message in refusal(f"compare {write(A, 'a.csv')} {write(columns)}")


def test_other_identifiers_get_a_warning():
    write(A | {"run_id": [1] * 120}, "a.csv")
    write(B | {"image_id": IDS + 1, "run_id": [2] * 120})
    (warning,) = succeed("compare a.csv in.csv").err.splitlines()
    assert "differ in 'image_id'" in warning
