"""What report and info print, on sample files and on real ones."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import (
    GUESSES,
    LABELS,
    NAMES,
    PETS,
    PROBS,
    assert_reads,
    choices,
    per_class,
    refusal,
    run,
    succeed,
    write,
)

import fastcal
from fastcal._cli import main
from fastcal.ops._first_use import CHECKS

COLUMNS = {"label": NAMES, **per_class("p_{}"), "site": ["north", "North ", "south"] * 40}
SHARP = PROBS**4 / (PROBS**4).sum(1, keepdims=True)
CASES = Path(__file__).parents[1] / "cases" / "files"


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(fastcal.__file__).parents[1])}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def as_json(command):
    return json.loads(succeed(f"report {command} --json --method none").out)


def test_json_is_the_report_from_python():
    result = succeed(f"report {write(COLUMNS)} --json --group site --method temperature --seed 3")
    groups = {"site": ["north", "north", "south"] * 40}
    options = {"groups": groups, "title": "in.csv", "method": "temperature", "random_state": 3}
    expected = fastcal.report(PROBS, NAMES, classes=PETS, **options).to_dict()
    found = json.loads(result.out)
    assert found.pop("input")["scores"] == list(per_class("p_{}"))
    assert found == expected
    assert found["nll"] == pytest.approx(-np.log(PROBS[np.arange(120), LABELS]).mean())
    assert "Labels: 'label'" in result.err


def test_text_and_page():
    hostile = "<b>\x1b[2J"
    write(
        {"label": np.char.replace(NAMES, "cat", hostile), **per_class("p_{}", [hostile, *PETS[1:]])}
    )
    result = succeed("report in.csv --html page.html --method none")
    assert result.out.startswith("Scores: 'p_<b>")
    assert "\x1b" not in result.out
    assert result.err == ""
    page = Path("page.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page
    assert re.search("fastcal (report|fit) .*", result.out)[0] in page


def test_top_label_report():
    found = as_json(write({"true": LABELS, "pred": GUESSES, "confidence": PROBS.max(1)}))
    assert found["accuracy"] == pytest.approx((GUESSES == LABELS).mean())
    assert found["ece"] == pytest.approx(fastcal.metrics.ece(PROBS, LABELS, level="top_label"))


def test_a_warning_is_one_line():
    write({"label": GUESSES, **per_class("p{}", range(3))})
    lines = succeed("fit in.csv -o cal --method temperature").err.splitlines()
    assert len(lines) == 1
    assert lines[0].startswith("fastcal: warning: no temperature")


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("", 2, "COMMAND"),
        ("fit in.csv", 2, "--output"),
        ("report in.csv --bins 0", 2, "--bins"),
        ("report in.csv --encoding klingon", 2, "klingon"),
        ("report in.csv --scores a --confidence b", 2, "cannot go with"),
        ("report missing.csv", 1, "missing.csv: No such file"),
        ("report .", 1, "directory"),
        ("report in.csv --label nope", 1, "The columns are 'label', 'p_cat'"),
        ("report in.csv --scores p_cat,p_cat", 1, "twice"),
        ("report in.csv --scores site", 1, "'north'"),
        ("report in.csv --scores p_cat,site", 1, "'north'"),
        ("report in.csv --classes a,b", 1, "3 different names"),
        ("report in.csv --positive cat", 1, "--positive"),
        ("report in.csv --weight site", 1, "not a number"),
        ("fit in.csv -o cal --method nope", 1, "temperature"),
        ("report in.csv -o out.html", 2, "-o out.html. See fastcal report --help"),
        ("info in.csv", 1, "not saved by fastcal"),
    ],
)
def test_errors(command, status, cause):
    write(COLUMNS)
    assert cause in refusal(command)
    assert run(command).status == status


def test_info():
    facts = json.loads(succeed("info --json").out)
    assert fastcal.build_info().items() <= facts.items()
    assert facts["methods"] == fastcal.calibrators.names()
    assert fastcal.__version__ in succeed("info").out


def test_info_checks_and_times_the_kernels(monkeypatch, capsys):
    monkeypatch.setitem(CHECKS, "cdf", lambda _: 1 / 0)
    assert main(["info", "--check"]) == 1
    printed = capsys.readouterr().out
    assert "FAILED: the cdf kernels failed their check on cpu: division by zero" in printed
    assert "pairs kernels: ok" in printed
    assert "smmd_loss and gradient, 2048 x 10: " in printed
    assert "ald_nll" not in printed


@pytest.mark.parametrize(
    ("arguments", "said", "spared"),
    [
        ("report --help", "--from-logits", {"torch", "numpy"}),
        ("compare --help", "--b-flags", {"torch", "numpy"}),
        ("fit in.csv", "--output", {"torch", "numpy"}),
        ("fit in.csv -o cal", "-o cal --label b", {"torch", "sklearn"}),
        ("apply cal in.csv -o out.csv --scores p0", "--positive dog", {"torch", "sklearn"}),
    ],
)
def test_help_and_questions_do_not_import_torch(arguments, said, spared):
    write({"a": LABELS, "b": LABELS[::-1], **per_class("p{}", range(3))})
    pets, scores = np.where(LABELS, "cat", "dog"), pd.DataFrame({"p": PROBS[:, 0]})
    fastcal.calibrate(scores, pets, "identity", classes=["cat", "dog"]).save("cal")
    result = python("-X", "importtime", "-m", "fastcal", *arguments.split())
    assert said in result.stdout + result.stderr
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & spared


@pytest.mark.slow
def test_only_the_command_puts_off_registering_the_ops():
    Path("bin").mkdir()
    script = "import sys, fastcal; print('fastcal.ops' in sys.modules)"
    assert python(write(script, "bin/fastcal")).stdout == "False\n"
    write(script, "program.py")
    assert python("-m", "program", "fastcal").stdout == "True\n"


def suggestion(command):
    return re.search("fastcal ((report|fit) .*)", succeed(command).out)[1]


def test_the_verdict_ends_with_a_command_that_runs():
    write({"a": LABELS, "b": LABELS[::-1], **per_class("p{}", range(3), SHARP)})
    second = suggestion("report in.csv --label a --method none --bins=5 --html page.html")
    assert second == "report in.csv --label a"
    third = suggestion(f"{second} --method temperature")
    assert third == "fit in.csv --label a --method temperature -o model.fastcal"
    assert "fastcal apply model.fastcal" in succeed(third).out.splitlines()[-1]


def test_counts_give_the_report_of_the_rows_that_they_stand_for():
    probs, labels = np.repeat([0.6, 0.7, 0.8, 0.9], 2), np.tile([1, 0], 4)
    counts = np.array([500, 500, 600, 400, 700, 300, 800, 200])
    write({"y": labels, "prob": probs, "n": counts})
    flags = "--label y --scores prob"
    found = as_json(f"in.csv {flags} --counts n")
    assert (found["verdict"]["kind"], found["ece"]) == ("overconfident", pytest.approx(0.1))
    assert found["brier"] == pytest.approx(2 * np.average((probs - labels) ** 2, weights=counts))
    following = suggestion(f"report in.csv {flags} --weight=n --method none")
    assert following == f"report in.csv {flags} --counts n"


def test_clusters_reach_the_report():
    sites = np.arange(120) // 4
    found = as_json(f"{write(COLUMNS | {'site': sites})} --clusters site")
    options = {"classes": PETS, "clusters": sites, "method": None}
    assert found["intervals"] == fastcal.report(PROBS, NAMES, **options).to_dict()["intervals"]


@pytest.mark.parametrize(
    "arguments",
    [
        "true_false_feature.csv --label relapsed",
        "scored_labels.csv",
        "correct_holds_class.csv",
        "forecast_date.csv",
        "forecast_date.csv --label outcome --scores prob",
        "positive_of_three_spellings.csv --positive Win",
        "starred_distribution.csv",
    ],
)
def test_other_tools_layouts(arguments):
    found = as_json(f"{shlex.quote(str(CASES))}/{arguments}")
    figures = [found[name] for name in ("rows", "accuracy", "brier")]
    assert figures == pytest.approx([12, 0.75, 0.298333], abs=5e-5)
    assert found["ece"] == pytest.approx(0.266667, abs=5e-5)


@pytest.mark.parametrize("flags", ["", "--label target --scores filtered_resps --from-logits"])
def test_pairs_of_text(flags):
    path = CASES / "pairs_of_text.jsonl"
    records = [json.loads(line) for line in path.read_text().splitlines()]
    logits = [[float(value) for value, _ in record["filtered_resps"]] for record in records]
    labels = [int(record["target"]) for record in records]
    found = as_json(f"{shlex.quote(str(path))} {flags}")
    assert (found["accuracy"], found["brier"]) == pytest.approx((0.75, 0.298333), abs=5e-5)
    # Four decimals put 0.6 and 0.8 on the other side of a bin's edge, so the ECE is not the usual.
    expected = fastcal.report(logits, labels, from_logits=True, method=None).to_dict()
    assert found["ece"] == pytest.approx(expected["ece"])


def test_other_tools_layouts_that_need_more():
    shutil.copytree(CASES, ".", dirs_exist_ok=True)
    assert choices("report true_false_feature.csv") == ["--label smoker", "--label relapsed"]
    assert "equals the model's prediction" in refusal("report predicted_only.txt")
    assert "ARFF" in refusal("report tiny.arff")
    for flags in ("", "--label gold --scores scores --classes cat,dog,owl"):
        found = as_json(f"sorted_scores.jsonl {flags}")
        assert (found["accuracy"], found["ece"]) == pytest.approx((0.75, 0))


def test_users_files(data_folder):
    def real(name):
        path = data_folder / "user_files" / name
        if name.endswith(".jsonl"):
            return str(path), pd.read_json(path, lines=True, precise_float=True)
        return str(path), pd.read_csv(path)

    path, frame = real("two_class_example.csv")
    assert_reads(path, frame[["Class1", "Class2"]], frame.truth == "Class2")
    assert as_json(path)["accuracy"] == pytest.approx((frame.truth == frame.predicted).mean())
    path, frame = real("dynamics_epoch_4.jsonl")
    assert_reads(path, frame.logits_epoch_4.tolist(), frame.gold, from_logits=True)
    assert as_json(path)["rows"] == 10
    for name in ("snacks.csv", "probs_resnet110_c10_logits.csv"):
        path, frame = real(name)
        data = assert_reads(path, frame.confidence, frame.true_label == frame.pred_label)
        assert data.is_top_label
    path, frame = real("nfl_games.csv")
    assert "7 rows" in refusal(f"report {path}")
    decided = frame[frame.prob1_outcome != 0.5]
    assert_reads(path, decided.prob1, decided.prob1_outcome, "--skip-label 0.5")


@pytest.mark.slow
def test_real_networks(data_folder):
    paths = sorted((data_folder / "predictions").glob("*.npz"))
    assert paths
    for path in paths:
        arrays = np.load(path)
        from_logits = "logits" in arrays
        scores = arrays["logits" if from_logits else "probs"]
        assert succeed(f"fit {path} -o cal --method temperature").err == ""
        succeed(f"apply cal {path} -o out.npz")
        expected = fastcal.calibrate(
            scores, arrays["labels"], "temperature", from_logits=from_logits
        )
        found = np.load("out.npz")["calibrated_probs"]
        np.testing.assert_allclose(found, expected.predict_proba(scores), rtol=1e-12)
