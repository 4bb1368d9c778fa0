"""A file as people save it reads as the clean one does, or gets a message that names the cause."""

import csv
import gzip
import io
import json
import pickle
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from command_line import (
    LABELS,
    LOGITS,
    NAMES,
    PETS,
    PROBS,
    as_csv,
    assert_reads,
    choices,
    per_class,
    read,
    refusal,
    succeed,
    write,
)
from safetensors.torch import save_file

import fastcal

COLUMNS = {"id": np.arange(120), "label": NAMES, **per_class("p_{}")}
CLEAN = as_csv(COLUMNS)
HEADER, *LINES = CLEAN.splitlines(keepends=True)
RECORDS = [{"gold": int(y), "probs": p.tolist()} for y, p in zip(LABELS, PROBS, strict=True)]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def with_line(number, text):
    return "".join([HEADER, *LINES[: number - 2], text + "\n", *LINES[number - 1 :]])


def with_lists(show):
    return as_csv({"label": LABELS, "probs": [show(row) for row in PROBS]})


SAME = {
    "tabs": as_csv(COLUMNS, "\t"),
    "bars": as_csv(COLUMNS, "|"),
    "spaces": CLEAN.replace("big dog", "big_dog").replace(",", "   "),
    "decimal commas": as_csv(COLUMNS, ";").replace(".", ","),
    "quoted decimal commas": as_csv(COLUMNS, quoting=csv.QUOTE_ALL).replace(".", ","),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": as_csv(COLUMNS, "\t").encode("utf-16"),
    "cp1252": as_csv(COLUMNS | {"note": ["café; thé"] * 120}).encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": 'Model "A, version 2.5\n\n' + CLEAN,
    "padded title": "Predictions,,,,\nRows:,120,,,\n,,,,\n" + CLEAN,
    "savetxt": "# " + CLEAN.replace("big dog", "big_dog").replace(",", " "),
    "details above two columns": "Model:,a\nVersion,1.2\n\n"
    + with_lists(lambda p: str(p.tolist())),
    "two headers": ",,score,score,score\n" + CLEAN,
    "Weka's unnamed columns": "inst#,actual,error,distribution,,\n"
    + as_csv({"": range(120), "y": LABELS, "e": ["+"] * 120, **per_class("{}")}).split("\n", 1)[1],
    "excel hint": "sep=;\n" + as_csv(COLUMNS, ";"),
    "empty rows": "".join([HEADER, "\n", *LINES[:5], ",,,,\n", "  \n", *LINES[5:], "\n\n"]),
    "trailing separator": HEADER + "".join(line[:-1] + ",\n" for line in LINES),
    "space after separator": CLEAN.replace(",", ", "),
    "unnamed index": CLEAN.removeprefix("id"),
    "row names of R": HEADER[3:]
    + "".join(f"{r + 1},{x.split(',', 1)[1]}" for r, x in enumerate(LINES)),
    "label spelling": CLEAN.replace(",cat,", ", CAT ,", 9).replace(",big dog,", ",Big  Dog,", 9),
    "percent signs": re.sub(r"0\.(\d\d)(\d+)\b", r"\1.\2 %", CLEAN),
    "percentages": as_csv({"label": NAMES, **per_class("{}", values=100 * PROBS)}),
    "line break in text": as_csv(COLUMNS | {"text": ['one,\n"two"'] * 120}),
    "quotes in tsv": as_csv(COLUMNS | {"text": ["X said"] * 120}, "\t").replace("X", '"Hi" he'),
    "no header": as_csv({"y": LABELS, **per_class("{}")}).split("\n", 1)[1],
    "json lists": with_lists(lambda row: str(row.tolist())),
    "numpy lists": with_lists(lambda row: np.array2string(row, precision=20, max_line_width=50)),
    "lists of numpy scalars": with_lists(
        lambda row: f"[{', '.join(f'np.float64({x})' for x in row)}]"
    ),
    "tensors": with_lists(lambda row: f"tensor([{row.tolist()}], device='cuda:0')"),
    "json lines": JSON_LINES,
    "json lines with a bom": ("\n" + JSON_LINES.replace("\n", "\r\n\r\n")).encode("utf-8-sig"),
    "json list": json.dumps(RECORDS, indent=1),
    "json columns": json.dumps({"labels": LABELS.tolist(), "probs": PROBS.tolist(), "model": "a"}),
    "pandas' columns": pd.DataFrame(COLUMNS).to_json(double_precision=15),
    "pandas' index": pd.DataFrame(COLUMNS).to_json(orient="index", double_precision=15),
    "pandas' split": pd.DataFrame(COLUMNS).to_json(orient="split", double_precision=15),
    "json objects": "".join(
        json.dumps({"label": name, "probs": dict(zip(PETS, row, strict=True))}) + "\n"
        for name, row in zip(NAMES, PROBS, strict=True)
    ),
}

REFUSED = {
    "": "empty",
    HEADER: "no rows",
    "1,NA\n0,0.5\n1,0.7\n0,0.1\n": "line 1.*'NA'",
    with_line(7, "5,cat,0.5,0.5"): "line 7 has 4 fields",
    with_line(7, "5,cat,0,5,0.25,0.25"): "line 7 has 6 fields.*decimal comma",
    with_line(7, "5,cat,,0.5,0.5"): "line 7: 'p_cat' has no value",
    with_line(7, "5,cat,#DIV/0!,0.5,0.5"): "line 7: 'p_cat' holds '#DIV/0!'",
    with_line(7, "5,cat,NaN,0.5,0.5"): "line 7: 'p_cat' holds 'NaN'",
    with_line(7, "5,cat,0_0,0.5,0.5"): "line 7: 'p_cat' holds '0_0'",
    with_line(7, "5,cat,0.7,0.5,0.5"): "line 7.*add up to 1.7",
    with_line(7, "5,,0,0.5,0.5"): "line 7: 'label' has no value.*--skip-label ''",
    with_line(7, "5,cta,0,0.5,0.5"): "line 7: 'label' holds 'cta'",
    with_line(7, '5,"cat,0,0.5,0.5'): "line 7.*stray quote",
    with_line(7, '5,"cat,0,0.5,0.5\n6,cat",0,0.5,0.5'): "line 7.*stray quote",
    "Title\n\n"
    + with_line(7, HEADER[:-1]): "line 9: 'p_cat' holds 'p_cat', so the header is repeated",
    CLEAN.replace("id,", "label,", 1): "2 columns are named 'label'",
    CLEAN.replace("p_bird", "p_cat"): "2 columns are named 'p_cat'",
    as_csv(COLUMNS | {"p_bird": [""] * 120}): "'p_bird' has no value",
    as_csv(COLUMNS | {"label": [""] * 120}): "120 rows.*'label' has no value",
    "outcome,prob\n,0.25\n,0.75\n": "'outcome' has no value",
    CLEAN.replace("bird", "möwe").encode("cp1252"): "--encoding cp1252",
    JSON_LINES + '{"gold": 1, "probs": [0.5, 0.5]}': "line 121.*list of 3 numbers",
    JSON_LINES + '{"gold": 1, "probs": [0.5,': "line 121 is not JSON",
    JSON_LINES + '{"gold": 1, "gold": 2}': "line 121.*'gold' comes twice",
    JSON_LINES + "[1, 2]": "line 121 must be an object",
    pickle.dumps({"probs": PROBS}): "never unpickles",
    gzip.compress(CLEAN.encode())[:200]: "damaged",
    b"PK\x03\x04 and no more": "damaged",
    b"PAR1\x15 and no more": "corrupted|pyarrow",
    b"\x89PNG" + bytes(range(256)) * 9: "not CSV",
}


@pytest.mark.parametrize("form", SAME)
def test_same_as_clean(form):
    assert_reads(write(SAME[form], "in.dat"))


@pytest.mark.parametrize("content", REFUSED, ids=REFUSED.values())
def test_refused_with_the_cause(content):
    assert re.search(REFUSED[content], refusal(f"report {write(content)}"))


def test_skipped_lines_are_told():
    notes = "\n".join(read(write("My title\n" + SAME["empty rows"])).notes)
    assert "'My title' above the table" in notes
    assert "5 empty rows" in notes


def test_first_rows_of_whole_numbers_are_not_taken_for_the_header():
    rows = "cat,1,0\ndog,0,1\ncat,0.75,0.25\ndog,0.5,0.5\n"
    expected = [[1, 0], [0, 1], [0.75, 0.25], [0.5, 0.5]], [0, 1, 0, 1]
    assert_reads(write("animal,cat,dog\n" + rows), *expected)
    assert_reads(write(rows), *expected, "--classes cat,dog")


def test_named_encoding():
    name = write(CLEAN.replace("bird", "möwe").encode("cp1252"))
    assert assert_reads(name, flags="--encoding cp1252").classes[2] == "möwe"
    assert "another encoding" in refusal(f"report {name} --encoding ascii")


@pytest.mark.parametrize(
    ("score", "weights", "expected"),
    [
        ("0.25", ["1,234", "7"], None),
        ("0.25", ["1,234", "2.5"], None),
        ("0,25", ["1.234", "7"], None),
        ("0,25", ["1,234", "7"], [1.234, 7]),
        ("0.25", ["1.234", "7"], [1.234, 7]),
    ],
)
def test_thousands_separators_are_not_guessed(score, weights, expected):
    name = write(as_csv({"label": [0, 1], "prob": [score] * 2, "n": weights}, ";"))
    if expected is None:
        assert "thousands" in refusal(f"report {name} --weight n")
    else:
        assert read(name, "--weight n").extras["sample_weight"].tolist() == expected


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert_reads("-")


def test_npz():
    np.savez("in.npz", logits=LOGITS.astype(">f8"), y=NAMES.astype("S"), classes=PETS, epoch=3)
    assert assert_reads("in.npz", LOGITS, from_logits=True).classes == PETS
    np.savez("in.npz", PROBS, LABELS[:, None])
    assert_reads("in.npz")
    np.savez("in.npz", probs=PROBS, labels=LABELS[1:])
    assert "'labels' has 119" in refusal("report in.npz")
    np.savez("in.npz", val_p=PROBS[:50], val_y=LABELS[:50], test_p=PROBS, test_y=LABELS)
    assert "--scores" in refusal("report in.npz")
    assert_reads("in.npz", flags="--scores test_p")


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_object_arrays_are_never_unpickled():
    traps = np.array([Trap()] * 120)
    np.savez("in.npz", probs=PROBS, labels=traps, fold=LABELS)
    assert "never unpickles" in refusal("report in.npz")
    np.savez("in.npz", probs=PROBS, labels=LABELS, ids=traps)
    assert "'ids'" in assert_reads("in.npz").notes[0]
    assert not Path("unpickled").exists()


def test_npz_whose_header_claims_more_than_it_holds():
    with zipfile.ZipFile("in.npz", "w") as archive, archive.open("probs.npy", "w") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 1000)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "damaged" in refusal("report in.npz")


def test_parquet(monkeypatch):
    pytest.importorskip("pyarrow")
    pd.DataFrame(COLUMNS).astype({"label": "category"}).to_parquet("in.parquet")
    assert_reads("in.parquet")
    pd.DataFrame(RECORDS).to_parquet("in.parquet")
    assert_reads("in.parquet")
    pd.DataFrame({"label": np.zeros(300_000, int), "prob": 0.5}).to_parquet("zeros.parquet")
    assert "unpacked" in refusal("report zeros.parquet --max-size 1")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "extra 'parquet'" in refusal("report in.parquet")


def test_size_limit():
    with open("huge.csv", "wb") as file:
        file.truncate(500_000_001)
    assert "500 MB" in refusal("report huge.csv")
    np.savez_compressed("in.npz", probs=np.zeros((100_000, 2)))
    for name in ("in.npz", write(gzip.compress(b"0" * 1_100_000), "in.csv.gz")):
        assert Path(name).stat().st_size < 10_000
        assert "1 MB unpacked" in refusal(f"report {name} --max-size 1")


def test_damage_never_crashes():
    random = np.random.default_rng(0)
    np.savez("in.npz", probs=PROBS[:12], labels=LABELS[:12])
    samples = CLEAN[:700].encode(), JSON_LINES[:1200].encode(), Path("in.npz").read_bytes()
    refused = 0
    for trial in range(60):
        content = bytearray(samples[trial % 3].rsplit(b"\n", 1)[0] if trial % 3 < 2 else samples[2])
        for place in random.integers(len(content), size=1):
            content[place] = random.choice(list(b',;"\n\t[]{}0-e \0\xff'))
        try:
            data = read(write(bytes(content)))
            assert len(data.values) == len(data.indices)
        except ValueError:
            refused += 1
    assert 20 < refused < 60


def test_scores_as_a_text_pipeline_gives_them():
    def lines(form):
        rows = zip(NAMES.tolist(), PROBS.tolist(), strict=True)
        records = ({"gold": y, "output": form(zip(PETS, row, strict=True))} for y, row in rows)
        return write("\n".join(map(json.dumps, records)), "in.jsonl")

    name = lines(lambda pairs: [{"label": pet, "score": score} for pet, score in pairs])
    assert_reads(name)
    assert_reads(lines(dict))
    assert_reads(lines(lambda pairs: [[{"label": pet, "prob": score} for pet, score in pairs]]))

    def likeliest(pairs):
        pet, score = max(pairs, key=lambda pair: pair[1])
        return [{"label": pet, "score": score}]

    assert_reads(lines(likeliest), PROBS.max(1), PROBS.argmax(1) == LABELS)


def test_rows_that_name_their_own_order():
    order = np.argsort(-PROBS, axis=1)
    rows = {"labels": np.array(PETS)[order], "scores": np.take_along_axis(PROBS, order, 1)}
    frame = pd.DataFrame({"gold": NAMES, **{name: cells.tolist() for name, cells in rows.items()}})
    frame.to_csv("in.csv")
    frame.to_json("in.jsonl", orient="records", lines=True, double_precision=15)
    first = order[0]
    for name in ("in.csv", "in.jsonl"):
        assert_reads(name, PROBS[:, first], np.argsort(first)[LABELS])
        flags = "--scores scores --classes 'cat,big dog,bird'"
        assert_reads(name, flags=flags)
    frame.assign(gold=LABELS).to_csv("in.csv")
    assert "--classes" in refusal("report in.csv")


def test_samples_of_lm_evaluation_harness():
    logits = LOGITS - 20
    logits[(LABELS < 2) & (np.arange(120) % 2 == 0), 2] = -np.inf  # These have two choices.
    records = []
    for number, (label, row) in enumerate(zip(LABELS.tolist(), logits.tolist(), strict=True)):
        pairs = [[str(value), "False"] for value in row if value > -np.inf]
        record = {"doc_id": number, "doc": {"answer": "ABC"[label]}, "target": str(label)}
        record |= {"resps": [[pair] for pair in pairs], "filtered_resps": pairs, "metrics": ["acc"]}
        records.append(json.dumps(record | {"acc": float(np.argmax(row) == label)}) + "\n")
    assert_reads(write("".join(records), "in.jsonl"), logits, from_logits=True)
    succeed("fit in.jsonl -o cal --method temperature")
    short = np.isinf(logits[:, 2])
    succeed(f"apply cal {write(''.join(np.array(records)[short]), 'short.jsonl')} -o out.json")
    found = [row["calibrated_probs"] for row in json.loads(Path("out.json").read_text())]
    np.testing.assert_allclose(found, fastcal.load("cal").predict_proba(logits[short]))


def test_workbook():
    frame = pd.DataFrame(COLUMNS)
    with pd.ExcelWriter("in.xlsx") as workbook:
        frame.to_excel(workbook, sheet_name="val", startrow=2, startcol=1, index=False)
        workbook.sheets["val"]["A1"] = "Predictions"
        pd.DataFrame({"Read me": ["Made by", "a model"]}).to_excel(workbook, index=False)
        frame.assign(p_cat="x").to_excel(workbook, sheet_name="test set")
    assert choices("report in.xlsx") == ["--sheet val", "--sheet 'test set'"]
    assert_reads("in.xlsx", flags="--sheet val")
    assert "row 2" in refusal("report in.xlsx --sheet 'test set'")


@pytest.mark.parametrize("labels", ["y.npy", "y.txt", "y.csv"])
def test_an_array_is_mapped_and_its_labels_come_from_another_file(labels):
    np.save("logits.npy", LOGITS)
    (
        np.save("y.npy", LABELS),
        np.savetxt("y.txt", LABELS),
        write({"id": range(120), "pet": LABELS}, "y.csv"),
    )
    data = assert_reads(
        "logits.npy", LOGITS, flags=f"--labels-file {labels} --max-size 0.00301", from_logits=True
    )
    assert isinstance(data.values, np.memmap)


def test_labels_from_another_file_must_line_up():
    write({"id": range(120), **per_class("p_{}")})
    assert "--labels-file" in refusal("report in.csv")
    assert_reads("in.csv", flags=f"--labels-file {write({'pet': NAMES}, 'y.csv')}")
    write({"pet": NAMES[1:]}, "y.csv")
    assert "119 labels for 120 rows" in refusal("report in.csv --labels-file y.csv")
    write({"id": np.arange(120)[::-1], "pet": NAMES[::-1]}, "y.csv")
    assert "order" in refusal("report in.csv --labels-file y.csv")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_safetensors(dtype):
    logits, labels = torch.tensor(LOGITS).to(dtype), torch.tensor([-100, *LABELS[1:]])
    save_file({"logits": logits, "labels": labels}, "in.safetensors")
    succeed("fit in.safetensors -o cal --method temperature")
    expected = fastcal.calibrate(logits, labels, "temperature", from_logits=True)
    assert fastcal.load("cal").temperature_ == pytest.approx(expected.temperature_)
    succeed("apply cal in.safetensors -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), expected.predict_proba(logits.double()))
    assert "calibrator, not a file of predictions" in refusal("report cal")
