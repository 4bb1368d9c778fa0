"""fit and apply agree with Python, and apply leaves the user's cells alone."""

import gzip
import json
import os
import re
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
    choices,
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
NEWLINE = "\n"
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


def test_logits_or_probabilities():
    columns = per_class("score_{}", values=LOGITS)
    succeed(f"fit {write(columns | {'y': NAMES})} -o cal --method vector --from-logits")
    expected = fastcal.load("cal").predict_proba(LOGITS)
    assert_close(applied(columns), expected)
    assert "--no-from-logits" in choices(f"apply cal {write(per_class('score_{}'))} -o out.csv")
    assert_close(applied(per_class("score_{}"), flags="--no-from-logits"), expected)
    assert_close(applied(per_class("prob_{}")), expected)
    assert_close(applied(columns | {"score_fico": CHANCE}), expected)


def test_logits_may_look_like_probabilities_by_chance(small_blocks):
    logits = np.sort(LOGITS[:, 0].repeat(5))  # Whole blocks of these lie between 0 and 1.
    calibrator = fastcal.calibrate(LOGITS[:, 0], HAPPENED, "platt", from_logits=True)
    calibrator.save("cal")
    expected, new = calibrator.predict_proba(logits)[:, 1:], ["calibrated_prob"]
    assert_close(applied({"logit": logits}, new), expected)
    inside = (logits > 0) & (logits < 1)
    assert "--from-logits" in choices(f"apply cal {write({'z': logits[inside]})} -o out.csv")
    assert_close(applied({"logit": logits[inside]}, new, "--from-logits"), expected[inside])


def test_fit_takes_counts_and_clusters():
    extras = {"counts": 1 + np.arange(120) % 7, "clusters": np.arange(120) // 2}
    write({"y": HAPPENED, "prob": CHANCE, "n": extras["counts"], "patient": extras["clusters"]})
    succeed("fit in.csv -o cal --method platt --counts n --clusters patient")
    expanded = (each.repeat(extras["counts"]) for each in (CHANCE, HAPPENED))
    expected = fastcal.calibrate(*expanded, "platt").predict_proba(CHANCE)
    np.testing.assert_allclose(fastcal.load("cal").predict_proba(CHANCE), expected, rtol=1e-6)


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
# These are escaped only when they come from another format.
SIGNED = ["-Ab3xYz", "+A1", "-2+3", "@user", "+49 170 123 456", "+1.555.12.34", "-5 (about)"]
FORMULAS = ["=1+1", "@SUM(A1)", " =1", "\t=1", "\r=1", "-cmd|' /C calc'!A0", "+Sheet1!A1"]
FORMULAS += ['-1+HYPERLINK("a")']


def test_cells_stay_as_written_and_text_stays_text():
    cells = KEPT + SIGNED + FORMULAS
    PLATT.save("cal")
    write(as_csv({"=note": cells, "prob": CHANCE[: len(cells)]}, quoting=1))
    assert f"Escaped {len(FORMULAS) + 1} cells" in succeed("apply cal in.csv -o out.csv").out
    rows = rows_of("out.csv")
    assert [row["'=note"] for row in rows] == KEPT + SIGNED + [f"'{cell}" for cell in FORMULAS]
    assert [row["prob"] for row in rows] == [row["prob"] for row in rows_of("in.csv")]
    records = (json.dumps({"note": cell, "prob": 0.5}) for cell in SIGNED + FORMULAS)
    succeed(f"apply cal {write(NEWLINE.join(records), 'in.jsonl')} -o out.tsv")
    assert [r["note"][1:] for r in rows_of("out.tsv", delimiter="\t")] == SIGNED + FORMULAS


@pytest.mark.parametrize(
    "lines",
    [
        ['"id","note","prob"', '"007","",0.50', '-Ab3xYz,"a\nb",.25'],
        ["text\tprob", '"Hi" he said\t0.5'],
    ],
)
def test_csv_lines_are_only_added_to(lines):
    PLATT.save("cal")
    succeed(f"apply cal {write(NEWLINE.join(lines), 'in.txt')} -o out.txt")
    pattern = "".join(re.escape(line) + "[,\t][\\w.]+\n" for line in lines)
    assert re.fullmatch(pattern, Path("out.txt").read_text())


def test_an_apostrophe_is_all_that_escaping_adds():
    PLATT.save("cal")
    lines = ["id,note,prob", '"a,=1",X=1,"0.50"', '"007","X=A(""b"")",.5']
    succeed(f"apply cal {write(NEWLINE.join(lines).replace('X', ''))} -o out.csv")
    written = [line.rsplit(",", 1)[0] for line in Path("out.csv").read_text().splitlines()]
    assert written == [line.replace("X", "'") for line in lines]


def test_the_index_of_pandas_json_is_kept():
    PLATT.save("cal")
    pd.DataFrame({"prob": [0.5, 0.25]}, index=["b7", "a3"]).to_json("in.json")
    succeed("apply cal in.json -o out.csv")
    assert [row["index"] for row in rows_of("out.csv")] == ["b7", "a3"]


@pytest.mark.parametrize("target", ["json", "parquet", "npz"])
def test_codes_stay_text_in_other_formats(target, small_blocks):
    pytest.importorskip("pyarrow")
    PLATT.save("cal")
    codes = {"icd": ["401.9"] * 119 + ["250.10"], "lot": ["7"] * 119 + ["1E5"]}
    succeed(f"apply cal {write(codes | {'n': LABELS, 'prob': ['0.50'] * 120})} -o out.{target}")
    out = _load(f"out.{target}")
    assert {name: list(out[name]) for name in codes} == codes
    assert (list(out["n"]), out["prob"][0]) == (LABELS.tolist(), 0.5)


def test_json_has_no_infinity():
    VECTOR.save("cal")
    write('{"note": "NaN", "x": NaN, "logits": [-Infinity, 1, 2]}\n' * 2, "in.jsonl")
    np.savez("in.npz", note=["NaN"], x=[np.nan], logits=[[-np.inf, 1, 2]])
    for name in ("in.jsonl", "in.npz"):
        succeed(f"apply cal {name} -o out.json")
        record = json.loads(Path("out.json").read_text(), parse_constant=pytest.fail)[0]
        assert (record["note"], record["x"], record["logits"]) == ("NaN", None, [None, 1, 2])


@pytest.mark.parametrize(("name", "flags"), [("risk_pct", ""), ("risk", "--percent")])
@pytest.mark.parametrize("values", [[0.8], [0.8, 2.5], [0.8] * 20])
def test_a_row_is_read_on_the_scale_of_the_fit(name, flags, values):
    succeed(f"fit {write({'y': HAPPENED, name: 100 * CHANCE})} -o cal --method platt {flags}")
    new, expected = [f"calibrated_{name}"], PLATT.predict_proba([0.008, 0.8])[:, 1]
    assert_close(applied({name: values}, new)[0], expected[0])
    assert_close(applied({name: ["0.8%", *values]}, new)[0], expected[0])
    assert_close(applied({name: [0.8]}, new, "--no-percent")[0], expected[1])
    assert "--percent" in choices(f"apply cal {write({'chance': values})} -o out.csv")


def test_the_columns_of_the_fit_are_taken_again():
    lists = {"a": [str(row) for row in PROBS.tolist()], "b": [str(r) for r in LOGITS.tolist()]}
    succeed(f"fit {write(lists | {'y': LABELS})} -o cal --method vector --scores b --from-logits")
    expected = fastcal.load("cal").predict_proba(LOGITS)
    assert_close(applied(lists, [f"calibrated_{index}" for index in range(3)]), expected)


@pytest.mark.parametrize("source", ["csv", "jsonl", "parquet", "npy"])
@pytest.mark.parametrize("target", ["csv", "json", "jsonl", "parquet"])
def test_blocks_give_what_one_read_gives(source, target, request):
    pytest.importorskip("pyarrow")
    VECTOR.save("cal")
    frame = pd.DataFrame({"note": ["a\nb", "c"] * 60, **per_class("p_{}")})
    frame.to_csv("in.csv"), frame.to_parquet("in.parquet"), np.save("in.npy", PROBS)
    frame.to_json("in.jsonl", orient="records", lines=True)
    succeed(f"apply cal in.{source} -o whole.{target}")
    request.getfixturevalue("small_blocks")
    assert "120 rows" in succeed(f"apply cal in.{source} -o blocks.{target}").out
    pd.testing.assert_frame_equal(_load(f"blocks.{target}"), _load(f"whole.{target}"))


def test_apply_streams_past_the_limit_and_loses_nothing_to_a_late_fault(small_blocks):
    PLATT.save("cal")
    succeed(f"apply cal {write({'prob': CHANCE})} -o out.csv --max-size 0.001")
    assert "limit" in refusal("apply cal in.csv -o out.npz --max-size 0.001")
    before = Path("out.csv").read_bytes()
    assert "line 122" in refusal(f"apply cal {write({'prob': [*CHANCE, 7]})} -o out.csv")
    assert Path("out.csv").read_bytes() == before
    assert sorted(os.listdir()) == ["cal", "in.csv", "out.csv"]


def test_an_array_gives_an_array():
    VECTOR.save("cal")
    np.save("logits.npy", LOGITS)
    succeed("apply cal logits.npy -o out.npy")
    assert_close(np.load("out.npy"), EXPECTED)
    calibrator = fastcal.calibrate(LOGITS, LABELS, "vector", from_logits=True)
    calibrator.save("cal"), np.save("new.npy", LOGITS)
    succeed("apply cal new.npy -o out.npy")
    assert_close(np.load("out.npy"), calibrator.predict_proba(LOGITS))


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
