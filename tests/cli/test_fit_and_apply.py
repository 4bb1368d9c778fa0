"""fit and apply agree with Python, and apply leaves the user's cells alone."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import (
    CHANCE,
    GUESSES,
    HAPPENED,
    LABELS,
    LOGITS,
    NAMES,
    PETS,
    PROBS,
    as_csv,
    per_class,
    refusal,
    rows_of,
    succeed,
    write,
)

import fastcal
from fastcal._cli import main

# Unlike a temperature, it gives another answer if the classes are mixed up.
VECTOR = fastcal.calibrate(PROBS, NAMES, "vector", classes=PETS)
EXPECTED = VECTOR.predict_proba(PROBS)
PLATT = fastcal.calibrate(CHANCE, HAPPENED, "platt")
ADDED = [f"calibrated_{name}" for name in PETS]


def applied(columns, names=ADDED, flags=""):
    succeed(f"apply cal {write(columns)} -o out.csv {flags}")
    return np.array([[float(row[name]) for name in names] for row in rows_of("out.csv")])


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("method", ["auto", "temperature", "isotonic"])
def test_fit_is_calibrate(method):
    write({"label": NAMES, **per_class("logit_{}", values=LOGITS), "n": 1 + LABELS})
    succeed(f"fit in.csv -o cal --method {method} --weight n")
    options = {"from_logits": True, "classes": PETS, "sample_weight": 1 + LABELS}
    expected, saved = fastcal.calibrate(LOGITS, NAMES, method, **options), fastcal.load("cal")
    assert saved.classes_.tolist() == PETS
    assert_close(saved.predict_proba(LOGITS), expected.predict_proba(LOGITS))
    assert json.loads(succeed("info cal --json").out)["method"] == method


@pytest.mark.parametrize("source", ["command", "names", "frame"])
def test_classes_are_matched_by_name(source):
    if source == "command":
        succeed(f"fit {write({'label': NAMES, **per_class('p_{}')})} -o cal --method vector")
    elif source == "names":
        VECTOR.save("cal")
    else:
        fastcal.calibrate(pd.DataFrame(per_class("p_{}")), LABELS, "vector").save("cal")
    order = [1, 2, 0]
    names = [PETS[place] for place in order]
    for pattern, values in {"p_{}": PROBS, "{}": PROBS, "logit({})": LOGITS}.items():
        assert_close(applied(per_class(pattern, names, values[:, order])), EXPECTED)
    write(per_class("p_{}", ["cat", "big dog", "fish"]))
    assert "'fish'" in refusal("apply cal in.csv -o out.csv")
    write(per_class("p_{}", PETS[:2], np.column_stack([CHANCE, 1 - CHANCE])))
    assert "3 classes" in refusal("apply cal in.csv -o out.csv")


def test_logits_or_probabilities_and_a_further_class():
    columns = per_class("score_{}", values=LOGITS)
    succeed(f"fit {write(columns | {'y': NAMES})} -o cal --method vector --from-logits")
    expected = fastcal.load("cal").predict_proba(LOGITS)
    assert_close(applied(columns), expected)
    assert_close(applied(per_class("score_{}")), expected)
    assert "4 scores" in refusal(f"apply cal {write(columns | {'score_fish': CHANCE})} -o o.csv")


def test_a_calibrator_without_names_goes_by_position():
    fastcal.calibrate(PROBS, LABELS, "vector").save("cal")
    columns = dict(reversed(per_class("p{}", [1, 2, 3]).items()))
    assert_close(applied(columns, [f"calibrated_{place}" for place in range(3)]), EXPECTED)
    assert "no class names" in succeed(f"apply cal {write(per_class('p_{}'))} -o out.csv").err


def test_a_lone_probability_keeps_its_class():
    expected = PLATT.predict_proba(CHANCE)
    write({"label": np.where(HAPPENED, "ham", "spam"), "score": CHANCE})
    succeed("fit in.csv -o cal --method platt --positive ham")
    assert_close(applied({"score": CHANCE}, ["calibrated_score"]), expected[:, 1:])
    assert_close(applied({"p_spam": 1 - CHANCE}, ["calibrated_p_spam"]), expected[:, :1])
    both = {"ham": CHANCE, "spam": 1 - CHANCE}
    assert_close(applied(both, ["calibrated_spam", "calibrated_ham"]), expected)
    assert "--positive" in refusal(f"apply cal {write({'prob': CHANCE})} -o out.csv")


def test_top_label():
    top, hits = PROBS.max(1), GUESSES == LABELS
    columns = {"pred": GUESSES, "confidence": top}
    in_python = fastcal.calibrate(top, hits, "platt")
    expected = in_python.predict_proba(top)[:, 1:]
    succeed(f"fit {write(columns | {'true': LABELS})} -o cal --method platt")
    assert_close(applied(columns, ["calibrated_confidence"]), expected)
    assert_close(applied(per_class("p_{}"), ["calibrated_confidence"]), expected)
    assert "--confidence" in refusal(f"apply cal {write({'prob': CHANCE})} -o out.csv")
    in_python.save("cal")
    assert_close(applied(columns, ["calibrated_confidence"]), expected)
    VECTOR.save("cal")
    assert "3 classes" in refusal("apply cal in.csv -o out.csv")
    PLATT.save("cal")
    write({"pred": (CHANCE > 0.5).astype(int), "confidence": np.maximum(CHANCE, 1 - CHANCE)})
    assert "predicted class's confidence" in refusal("apply cal in.csv -o out.csv")


KEPT = ["007", "1e3", "1.50", "NA", "", " padded ", "-5", "+3.2e-4", "-0,5 %", "-", 'a,"b"\r\nc']
KEPT += ["12345678901234567890", "2024-01-02", "TRUE", "a\rb", "'quoted", "猫", "-1 234,5"]
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r=1", "-cmd|' /C calc'!A0"]
FORMULAS += ["+49 170 123 456", "+1.555.12.34"]  # telephone numbers


def test_cells_stay_as_written_and_text_stays_text():
    cells = KEPT + FORMULAS
    PLATT.save("cal")
    write(as_csv({"=note": cells, "prob": CHANCE[: len(cells)]}, quoting=1))
    succeed("apply cal in.csv -o out.csv")
    rows = rows_of("out.csv")
    assert [row["'=note"] for row in rows] == KEPT + [f"'{cell}" for cell in FORMULAS]
    assert [row["prob"] for row in rows] == [row["prob"] for row in rows_of("in.csv")]
    write("".join(json.dumps({"note": cell, "prob": 0.5}) + "\n" for cell in FORMULAS), "in.jsonl")
    succeed("apply cal in.jsonl -o out.tsv")
    assert [r["note"][1:] for r in rows_of("out.tsv", delimiter="\t")] == FORMULAS


def test_class_names_stay_text():
    classes = ["=a", "-b", "@c"]
    fastcal.calibrate(PROBS, np.array(classes)[LABELS], "vector", classes=classes).save("cal")
    succeed(f"apply cal {write(per_class('{}', classes))} -o out.csv --add-prediction")
    predictions = [row["calibrated_prediction"] for row in rows_of("out.csv")]
    assert predictions == [f"'{classes[place]}" for place in EXPECTED.argmax(1)]
    succeed("apply cal out.csv -o again.csv --prefix new_ --scores =a,-b,@c")
    assert all(row["new_=a"] == row["calibrated_=a"] for row in rows_of("again.csv"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_the_files_own_style_is_kept(encoding):
    PLATT.save("cal")
    write("näme;prob\r\ncafé;0,25\r\n".encode(encoding))
    succeed("apply cal in.csv -o out.csv")
    value = repr(float(PLATT.predict_proba([0.25])[0, 1])).replace(".", ",")
    expected = f"näme;prob;calibrated_prob\r\ncafé;0,25;{value}\r\n"
    assert Path("out.csv").read_bytes() == expected.encode(encoding)


def test_json_lines_are_only_added_to():
    VECTOR.save("cal")
    start = '{"id":12345678901234567890123,"x":1.50,"f":"=1","probs":[0.25,0.25,0.5]'
    write(f"{start}}}\n" * 2, "in.jsonl")
    succeed("apply cal in.jsonl -o out.jsonl --classes 'bird,cat,big dog'")
    line = Path("out.jsonl").read_text().splitlines()[1]
    assert line.startswith(start)
    expected = VECTOR.predict_proba([[0.25, 0.5, 0.25]])[0, [2, 0, 1]]
    assert_close(json.loads(line)["calibrated_probs"], expected)


def _load(name):
    if name.endswith(".npz"):
        return dict(np.load(name))
    if name.endswith(".parquet"):
        return pd.read_parquet(name)
    if "json" in name:
        return pd.read_json(name, lines=name.endswith("l"), dtype=False, precise_float=True)
    return pd.read_csv(name, sep="\t" if "tsv" in name else ",", dtype={"id": str})


@pytest.mark.parametrize("source", ["csv", "jsonl", "npz", "parquet"])
def test_every_format_to_every_format(source):
    pytest.importorskip("pyarrow")
    VECTOR.save("cal")
    columns = {"id": [f"{row:04}" for row in range(120)], "n": LABELS, **per_class("p_{}")}
    if source == "csv":
        write(columns)
    elif source == "jsonl":
        records = pd.DataFrame(columns).to_dict("records")
        write("".join(json.dumps(record) + "\n" for record in records), "in.jsonl")
    elif source == "npz":
        np.savez("in.npz", **columns)
    else:
        pd.DataFrame(columns).to_parquet("in.parquet")
    for target in ("csv", "tsv.gz", "jsonl", "json", "npz", "parquet"):
        succeed(f"apply cal in.{source} -o out.{target}")
        out = _load(f"out.{target}")
        assert list(out) == [*columns, *ADDED]
        assert (list(out["id"]), list(out["n"])) == (columns["id"], LABELS.tolist())
        assert_close(np.column_stack([out[name] for name in ADDED]), EXPECTED)
    assert gzip.decompress(Path("out.tsv.gz").read_bytes()).startswith(b"id\tn\t")


def test_npz_keeps_arrays_that_are_not_columns():
    VECTOR.save("cal")
    np.savez("in.npz", probs=PROBS[:, ::-1], classes=PETS[::-1], meta=np.array({"a": 1}))
    succeed("apply cal in.npz -o out.npz")
    out = np.load("out.npz", allow_pickle=True)
    assert out["meta"].item() == {"a": 1}
    assert_close(out["calibrated_probs"], EXPECTED[:, ::-1])
    assert "lacks 'classes', 'meta'" in succeed("apply cal in.npz -o out.csv").err


def test_standard_output_holds_only_the_table(capsysbinary):
    PLATT.save("cal")
    succeed(f"apply cal {write({'prob': CHANCE})} -o out.csv")
    assert main(["apply", "cal", "in.csv", "-o", "-"]) == 0
    assert capsysbinary.readouterr().out == Path("out.csv").read_bytes()


def test_nothing_is_overwritten(monkeypatch):
    PLATT.save("cal")
    succeed(f"apply cal {write({'label': HAPPENED, 'prob': CHANCE})} -o out.csv")
    os.symlink("in.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for output in ("in.csv", "link.csv", "./cal"):
        assert "also an input" in refusal(f"apply cal in.csv -o {output}")
    assert "also an input" in refusal("fit in.csv -o in.csv")
    assert "also an input" in refusal("report in.csv --html in.csv")
    assert "would hold a calibrator" in refusal("fit in.csv -o out.csv")
    assert "would hold a page" in refusal("report --html out.csv in.csv")
    assert "--prefix" in refusal("apply cal out.csv -o again.csv --scores prob")
    assert "ordinary file" in refusal("apply cal in.csv -o .")
    assert "folder does not exist" in refusal("apply cal in.csv -o no/out.csv")
    assert ".parquet" in refusal("apply cal in.csv -o out.xlsx")
    assert "not saved by fastcal" in refusal("apply in.csv cal -o again.csv")

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    assert "out.csv: No space left" in refusal("apply cal in.csv -o out.csv --prefix new_")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
