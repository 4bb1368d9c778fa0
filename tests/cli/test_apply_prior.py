"""apply --prior agrees with Python, whatever the blocks and the order of the classes."""

import numpy as np
import pytest
from command_line import (
    CHANCE,
    HAPPENED,
    NAMES,
    PETS,
    PROBS,
    per_class,
    refusal,
    rows_of,
    succeed,
    write,
)

import fastcal
from fastcal import adjust_prior, estimate_prior


def applied(flags, names=PETS):
    succeed(f"apply cal in.csv -o out.csv {flags}")
    return np.array([[float(row[f"calibrated_{x}"]) for x in names] for row in rows_of("out.csv")])


def test_known_and_estimated_shares(small_blocks):
    weights, is_new = 1 + np.arange(120) % 3, NAMES != "cat"
    write({"label": NAMES, "w": weights, **per_class("p_{}")})
    succeed("fit in.csv -o cal --method vector --weight w")
    probs = fastcal.load("cal").predict_proba(PROBS)
    source, probs = np.average(probs, 0, weights), probs[is_new]
    write(per_class("p_{}", PETS[::-1], PROBS[is_new, ::-1]))
    expected = adjust_prior(probs, source, [1, 2, 7])
    np.testing.assert_allclose(applied("--prior 'bird=70%,cat=0.1,big dog=0.2'"), expected)
    expected = adjust_prior(probs, source, estimate_prior(probs, source))
    np.testing.assert_allclose(applied("--prior estimate"), expected)


def test_undersampled_training_with_a_calibrator_from_python():
    fastcal.calibrate(CHANCE, HAPPENED, "identity").save("cal")
    write({"p": CHANCE})
    assert "Pass --source-prior" in refusal("apply cal in.csv -o out.csv --prior 1=0.01")
    odds = CHANCE / (1 - CHANCE) / 99
    for prior in ("1=0.01", "0=0.99"):
        found = applied(f"--source-prior 1=0.5 --prior {prior}", ["p"])
        np.testing.assert_allclose(found[:, 0], odds / (1 + odds))


@pytest.mark.parametrize(
    "shares",
    ["0.5", "cat=0.5", "cat=1,bird=1,emu=1", "cat=1,cat=1,bird=1", "cat=-1,bird=1,big dog=x"],
)
def test_bad_shares(shares):
    succeed(f"fit {write({'label': NAMES, **per_class('p_{}')})} -o cal --method identity")
    assert "CLASS=SHARE for each of" in refusal(f"apply cal in.csv -o out.csv --prior '{shares}'")
