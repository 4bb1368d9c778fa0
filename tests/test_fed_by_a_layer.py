"""Hidden rows and a last layer give what the stored logits give."""

import contextlib
import math

import pytest
import torch
from simulated_gpu import simulated_gpu

from fastcal._core import _last_layer
from fastcal.calibrators import TemperatureScaling
from fastcal.metrics import Accumulator

CLASSES, AT_A_TIME = 50, 7


class Head(torch.nn.Linear):
    """With a cap on its logits. It notes the most rows that it was given."""

    most = 0

    def forward(self, hidden):
        self.most = max(self.most, len(hidden))
        return 5 * super().forward(hidden).tanh()


@pytest.fixture
def batch(monkeypatch):
    for name in ("_CPU_LOGITS", "_DEVICE_LOGITS"):
        monkeypatch.setattr(_last_layer, name, CLASSES * AT_A_TIME)
    head, hidden = Head(8, CLASSES), torch.randn(4, 20, 8, requires_grad=True)
    labels = torch.distributions.Categorical(logits=head(hidden) / 2).sample()
    labels[:, -3:], head.most = -100, 0
    return head, hidden, labels


@pytest.mark.parametrize("autocast", [False, True])
def test_both_streams(batch, autocast):
    (head, hidden, labels), weights = batch, torch.rand(4, 20)

    def results(scores, **options):
        accumulator, scaling = Accumulator(from_logits=True), TemperatureScaling(from_logits=True)
        accumulator.update(scores, labels, sample_weight=weights, **options)
        scaling.partial_fit(scores, labels, sample_weight=weights, **options)
        return accumulator.compute() | {"temperature": scaling.temperature_}

    with torch.autocast("cpu", enabled=autocast):
        found = results(hidden, layer=head)
        assert head.most == AT_A_TIME
        assert found == pytest.approx(results(head(hidden)), rel=1e-5)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_bad_row_keeps_its_number(batch, device):
    head, hidden, labels = batch
    accumulator = Accumulator(from_logits=True)
    accumulator.update(hidden, labels, layer=head)
    before, spoiled = accumulator.compute(), hidden.detach().clone()
    spoiled[0, -1] = spoiled[2, 5] = math.nan  # The first is ignored.

    def feed():
        weight = head.weight.detach().to(device)
        accumulator.update(spoiled.to(device), labels.to(device), layer=lambda x: x @ weight.T)
        accumulator.compute()

    context = simulated_gpu if device == "cuda" else contextlib.nullcontext
    with context(), pytest.raises(ValueError, match="row 45"):
        feed()
    assert device == "cuda" or accumulator.compute() == before


def test_mistakes_are_named(batch):
    head, hidden, labels = batch
    with pytest.raises(ValueError, match="from_logits=True"):
        Accumulator().update(hidden, labels, layer=head)
    with pytest.raises(TypeError, match="a module or a function"):
        Accumulator(from_logits=True).update(hidden, labels, layer=head.weight)
    with pytest.raises(ValueError, match=r"layer must give logits \[1, C\]"):
        TemperatureScaling(from_logits=True).partial_fit(hidden, labels, layer=lambda x: x[None])
