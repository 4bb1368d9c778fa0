"""--features gives what Python gives for the same table."""

import json

import numpy as np
import pandas as pd
import pytest
from command_line import read, refusal, rows_of, succeed, write
from scipy.special import expit

import fastcal

_random = np.random.default_rng(0)
ODDS, SITE = _random.normal(size=2000), _random.choice(["north", "south", "7"], 2000)
AGE = np.where(np.arange(2000) % 10, _random.integers(20, 80, 2000), np.nan)
LABELS = 1 * (_random.logistic(size=2000) < ODDS + 2 * ((SITE == "7") & (AGE > 50)))
FEATURES = {"site": SITE, "age": AGE}
COLUMNS = {"label": LABELS, "p": expit(ODDS), **FEATURES}


@pytest.mark.slow
def test_fit_and_apply(small_blocks):
    pytest.importorskip("lightgbm")
    succeed(f"fit {write(COLUMNS)} -o cal --features site,age --method platt")
    calibrator = fastcal.calibrate(expit(ODDS), LABELS, "platt", features=FEATURES)
    assert calibrator.n_rounds_
    # In these rows the site looks like a number.
    rows = np.flatnonzero(SITE == "7")[:60]
    expected = calibrator.predict_proba(expit(ODDS), features=FEATURES)[rows, 1]
    succeed(f"apply cal {write({k: COLUMNS[k][rows] for k in ('age', 'p', 'site')})} -o out.csv")
    np.testing.assert_allclose([float(x["calibrated_p"]) for x in rows_of("out.csv")], expected)
    assert "no column 'site'" in refusal(f"apply cal {write({'p': [0.5], 'age': [3]})} -o out.csv")


def test_report():
    command = f"report {write(COLUMNS)} --features site,age --method none"
    found = json.loads(succeed(f"{command} --json").out)
    expected = fastcal.report(expit(ODDS), LABELS, features=FEATURES, method=None).to_dict()
    assert found["segments"] == expected["segments"]
    assert "fastcal fit in.csv --features site,age -o" in succeed(command).out


def test_each_kind_of_column():
    columns = {
        "label": [0, 1, 1],
        "p": [0.2, 0.7, 0.9],
        "dose": ["1,5", "NA", "2"],
        "rooms": ["1", "5+", ""],
        "day": ["2024-01-31", "", "2024-02-01T12:00"],
    }
    found = read(write(columns), "--label label --scores p --features '*'").features
    assert list(found) == ["dose", "rooms", "day"]
    np.testing.assert_array_equal(found["dose"], [1.5, np.nan, 2])
    assert found["rooms"].tolist() == ["1", "5+", None]
    assert found["day"][2] - found["day"][0] == pd.Timedelta(hours=36)


@pytest.mark.parametrize("form", ["{}/01/2024", "{} Jan 2024", "{}.000,5", "${}"])
def test_numbers_and_dates_that_are_read_as_text_get_a_warning(form):
    write({"label": LABELS[:28], "p": expit(ODDS[:28]), "x": [*map(form.format, range(1, 29))]})
    with pytest.warns(UserWarning, match="'x' is read as categories"):
        read("in.csv", "--features x")


def test_refusals():
    write(COLUMNS | {"age": ["4O", *AGE[1:]]})
    assert "line 2: 'age' holds '4O', not a number" in refusal("report in.csv --features age")
    assert "named twice" in refusal("report in.csv --label label --features label")
