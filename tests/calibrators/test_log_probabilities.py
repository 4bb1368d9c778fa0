"""``predict_log_proba`` and ``to_module(log=True)``."""

import numpy as np
import pytest
import torch
from every_metric import fit, inputs

import fastcal
from fastcal import calibrators

pytestmark = [
    pytest.mark.usefixtures("one_thread"),
    pytest.mark.filterwarnings("ignore::UserWarning"),  # of convergence, on so few rows
]


def masked_logits():
    """Class 0 is masked in every seventh row."""
    given = inputs(120, 4, "image")
    logits, labels = given["probs"].movedim(1, -1).flatten(0, 2), given["labels"].flatten()
    return {"probs": logits.float(), "labels": labels, "from_logits": True, "ignore_index": 255}


@pytest.mark.parametrize("method", calibrators.names())
def test_they_are_the_logs_of_float64_probabilities(method):
    given = masked_logits()
    calibrator = fit(given, method)
    logits = torch.cat([given["probs"], 100 * given["probs"]]).requires_grad_()
    expected = calibrator.predict_proba(logits.double()).log()
    found = calibrator.to_module(log=True)(logits)
    assert torch.equal(found == -torch.inf, logits == -torch.inf)
    torch.testing.assert_close(found, expected.float())
    torch.testing.assert_close(calibrator.predict_log_proba(logits), expected.float())
    array = calibrator.predict_log_proba(logits.detach().numpy())
    np.testing.assert_allclose(array, expected, rtol=1e-12, atol=1e-15)
    (found[:, 1] + logits[:, 1]).sum().backward()
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_probabilities_too_small_for_float32_keep_their_logs(dtype):
    scaling = fit(masked_logits(), "temperature")
    logits = torch.tensor([[0, -300, -1000, -torch.inf], [0, -1, -2, -6e4]], dtype=dtype)
    expected = (logits.double() / scaling.temperature_).log_softmax(1)
    assert -708 < expected[0, 2] < -104
    expected[1, 3] = np.log(np.finfo(float).tiny)
    for predict in (scaling.predict_log_proba, scaling.to_module(log=True)):
        torch.testing.assert_close(predict(logits), expected.float())


def test_rounding_makes_no_tie_for_the_top_class():
    logits = torch.tensor([[0, 1e-9, 0, 0], [0, 0, -1e-9, 1e-12]])
    logs = fit(masked_logits(), "temperature").predict_log_proba(logits)
    assert logs.argmax(1).tolist() == [1, 3]


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("method", ["temperature", "structured_matrix", "isotonic"])
def test_traced_and_exported_modules(method):
    given = inputs(120, 4, "image")
    logits, calibrator = given["probs"].float(), fit(given, method)
    example, module = torch.randn(3, *logits.shape[1:]), calibrator.to_module(log=True)
    program = torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim("n")},))
    for copy in (program.module(), torch.jit.trace(module, example)):
        torch.testing.assert_close(copy(logits), calibrator.predict_log_proba(logits))


def test_a_calibrator_of_features():
    layer, features = torch.nn.Linear(5, 3), 300 * torch.randn(40, 5)
    tilt = calibrators.TiltAndAverage(layer, angle=0).fit(features, torch.arange(40) % 3)
    expected = layer.double()(features.double()).log_softmax(1).clamp(min=-708.39642).float()
    for predict in (tilt.predict_log_proba, tilt.to_module(log=True)):
        torch.testing.assert_close(predict(features), expected)


def test_log_must_be_a_flag():
    with pytest.raises(TypeError, match="log must be True or False"):
        fastcal.calibrate([0.2, 0.9], [0, 1], "identity").to_module(log="yes")
