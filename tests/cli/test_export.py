"""The model that fastcal export writes gives the calibrator's answers."""

import numpy as np
import pytest
from command_line import CHANCE, HAPPENED, NAMES, PROBS, per_class, refusal, succeed, write

import fastcal

onnxruntime = pytest.importorskip("onnxruntime")


def answers(scores):
    return onnxruntime.InferenceSession("cal.onnx").run(None, {"scores": scores})[0]


def test_it_agrees_with_the_calibrator():
    succeed(f"fit {write({'label': NAMES, **per_class('p_{}')})} -o cal --method spline")
    assert "the probabilities of 'cat', 'big dog', 'bird'" in succeed("export cal -o cal.onnx").out
    expected = fastcal.load("cal").predict_proba(PROBS)
    np.testing.assert_allclose(answers(np.float32(PROBS)), expected, atol=1e-5)
    assert "also an input" in refusal("export cal -o cal")
    assert "would hold an ONNX model" in refusal("export cal -o out.csv")


def test_a_lone_score_in_percent():
    succeed(f"fit {write({'label': HAPPENED, 'risk_pct': 100 * CHANCE})} -o cal --method platt")
    result = succeed("export cal -o cal.onnx --ndim 1 --dtype float64 --log")
    assert "the fit read percentages" in result.err
    np.testing.assert_allclose(answers(CHANCE), fastcal.load("cal").predict_log_proba(CHANCE))
