"""The commands on files in which each class has its own score and label."""

import json

import numpy as np
import pytest
from command_line import LOGITS, PETS, choices, per_class, read, refusal, rows_of, succeed, write
from scipy.special import expit

import fastcal

CHANCES = expit(LOGITS)
MARKS = (np.random.default_rng(0).random(LOGITS.shape) < expit(LOGITS / 2)).astype(int)
TRUTH = per_class("true_{}", PETS[::-1], MARKS[:, ::-1])
FLAGS = "--multilabel --label 'true_*'"


def test_the_report_asks_and_then_matches_columns_by_name():
    name = write(TRUTH | per_class("p_{}", values=CHANCES))
    assert choices(f"report {name} --scores 'p_*'") == ["--multilabel"]
    found = json.loads(succeed(f"report {name} --multilabel --method none --json").out)
    assert found["classwise_ece"] == pytest.approx(
        fastcal.metrics.ece(CHANCES, MARKS, multilabel=True)
    )
    assert {entry["name"] for entry in found["by_class"]} == {*PETS}
    assert "fastcal fit in.csv --multilabel" in succeed(f"report {name} --multilabel").out


@pytest.mark.parametrize(("pattern", "values"), [("logit_{}", LOGITS), ("pct_{}", 100 * CHANCES)])
def test_fit_and_apply_on_another_scale_and_in_another_order(pattern, values):
    write(TRUTH | per_class(pattern, values=values))
    succeed(f"fit in.csv {FLAGS} --scores '{pattern.format('*')}' --method platt -o cal")
    write(per_class("p_{}", PETS[::-1], CHANCES[:, ::-1]), "new.csv")
    succeed("apply cal new.csv -o out.csv")
    found = [[float(row[f"calibrated_{name}"]) for name in PETS] for row in rows_of("out.csv")]
    expected = fastcal.calibrate(CHANCES, MARKS, "platt", multilabel=True).predict_proba(CHANCES)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert "predict no class" in refusal("apply cal new.csv -o out.csv --add-prediction")


def test_arrays_of_many_classes_with_unknown_labels():
    probs, labels = np.tile(CHANCES, 50), np.tile(MARKS, 50)
    labels[3, 4] = -100
    np.savez("in.npz", probs=probs, labels=labels)
    data = read("in.npz", "--multilabel")
    np.testing.assert_array_equal(data.values, probs)
    np.testing.assert_array_equal(data.labels, labels)


def test_mistakes_are_named():
    scores = per_class("p_{}", values=CHANCES)
    flags = f"{FLAGS} --scores 'p_*'"
    for columns, message in [
        (per_class("true_{}", "xyz", MARKS) | scores, "name different classes"),
        (per_class("true_{}", PETS[:2], MARKS[:, :2]) | scores, "need 3 places"),
        (per_class("true_{}", values=2 * MARKS) | scores, "must be 0 or 1"),
        (TRUTH | per_class("p_{}", values=LOGITS), "--from-logits"),
    ]:
        assert message in refusal(f"report {write(columns)} {flags}")


def test_new_names_for_the_classes_do_not_undo_the_match_by_name():
    name = write(TRUTH | per_class("p_{}", values=CHANCES))
    data = read(name, f"{FLAGS} --scores 'p_*' --classes x,y,z")
    assert data.classes == [*"xyz"]
    np.testing.assert_array_equal(data.labels, MARKS)


def test_a_lone_score_and_lists_of_indices_are_refused_clearly():
    name = write({"label": MARKS[:, 0], "prob": CHANCES[:, 0]})
    assert "needs no --multilabel" in refusal(f"report {name} --multilabel")
    indices = [str([0, 1, 2][: 1 + row % 3]) for row in range(len(MARKS))]
    name = write({"tags": indices} | per_class("p_{}", values=CHANCES))
    assert "not a " in refusal(f"report {name} --multilabel --label tags --scores 'p_*'")


def test_apply_finds_the_scores_for_a_calibrator_that_has_no_names():
    calibrator = fastcal.calibrate(CHANCES, MARKS, "platt", multilabel=True)
    calibrator.save("cal")
    succeed(f"apply cal {write(per_class('p_{}', values=CHANCES))} -o out.csv")
    found = [[float(row[f"calibrated_{name}"]) for name in PETS] for row in rows_of("out.csv")]
    np.testing.assert_allclose(found, calibrator.predict_proba(CHANCES), atol=1e-6)
