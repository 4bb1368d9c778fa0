"""The segmentation example, whose streamed figures must be those of all the pixels at once."""

import importlib

import pytest
import torch
from engines import ROOT

import fastcal


def test_it_prints_what_the_flattened_pixels_give(monkeypatch, capsys, one_thread):
    monkeypatch.syspath_prepend(ROOT / "examples")
    script, batches = importlib.import_module("segmentation"), []
    update = script.Scores.update
    monkeypatch.setattr(script.Scores, "update", lambda *x: (batches.append(x[1:]), update(*x)))
    script.main(["--epochs", "3"])
    printed = {x[:18].strip(): x[18:36].split() for x in capsys.readouterr().out.splitlines()}
    logits, labels = map(torch.cat, zip(*batches[::2], strict=True))
    kept = labels != script.VOID
    assert 0.5 < kept.float().mean() < 1
    table = logits.movedim(1, -1)[kept].softmax(1), labels[kept]
    errors = zip(script.NAMES, fastcal.metrics.ece_by_class(*table), strict=True)
    expected = {name: getattr(fastcal.metrics, name)(*table) for name in ("accuracy", "nll", "ece")}
    for name, value in (expected | {f"ece of {name}": x for name, x in errors}).items():
        assert float(printed[name][0]) == pytest.approx(float(value), abs=6e-5)
    images, pixels = (
        float(x[2]) - float(x[0])
        for x in (printed[f"95% over {unit}"] for unit in ("images", "pixels"))
    )
    assert images > pixels
