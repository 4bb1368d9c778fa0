"""Heads under hooks, wrappers and quantisation."""

import copy

import pytest
import torch
import torch.nn.functional as F
from test_trainer import blobs, network, quick
from torch import nn

from fastcal.nn import AnchoredHead, Classifier, DistributionHead, NaturalPosteriorHead
from fastcal.objectives import ICALD

HEADS = {
    "nll": lambda: DistributionHead(4, 3),
    "mmd": lambda: DistributionHead(4, 3),
    "icald": lambda: AnchoredHead(4, 3),
    "focal": lambda: AnchoredHead(4, 3, "softmax"),
    "evidential": lambda: DistributionHead(4, 3, "softmax"),
    "natural_posterior": lambda: NaturalPosteriorHead(4, 3),
}


class Wrapper(nn.Module):
    """Passes calls and reads on, and keeps what is assigned to it, as PEFT's does."""

    def __init__(self, inner, factor=1):
        super().__init__()
        self.inner, self.factor = inner, factor

    def __getattr__(self, name):
        inner = self._modules["inner"]
        return inner if name == "inner" else getattr(inner, name)

    def forward(self, features, **options):
        return self.inner(self.factor * features, **options)


def loss_of(model, inputs, labels):
    torch.manual_seed(1)
    return model(inputs, labels)


@pytest.mark.parametrize("change", ["hook", "wrapper"])
@pytest.mark.parametrize("objective", HEADS)
def test_training_and_prediction_go_through_hooks_and_wrappers(objective, change):
    (inputs, labels), model = blobs(9), Classifier(nn.Identity(), HEADS[objective](), objective)
    expected = loss_of(model.eval(), 3 * inputs, labels), model(3 * inputs)
    if change == "hook":
        model.head.register_forward_pre_hook(lambda _, arguments: 3 * arguments[0])
    else:
        model.head = Wrapper(model.head, 3)
    torch.testing.assert_close((loss_of(model, inputs, labels), model(inputs)), expected)


@pytest.mark.parametrize("objective", ["nll", "log", ICALD(beta=0)], ids=str)
def test_a_hook_that_changes_the_prediction_changes_the_loss_alike(objective):
    (inputs, labels), model = blobs(9), Classifier(nn.Identity(), AnchoredHead(4, 3), objective)
    before, log_prior = model.eval()(inputs), torch.tensor([0.1, 0.2, 0.7]).log()
    model.head.register_forward_hook(lambda _, __, output: (output + log_prior).log_softmax(-1))
    torch.testing.assert_close(model(inputs, labels), F.cross_entropy(before + log_prior, labels))


@pytest.fixture(params=["plain", "peft"])
def wrapped(request):
    """A model whose head is wrapped, and the head that then does the work."""
    model = network("icald")
    nn.init.normal_(model.head.anchor_to_output.weight)
    if request.param == "plain":
        model.head = Wrapper(model.head)
        return model, model.head.inner
    peft = pytest.importorskip("peft", reason="peft is not installed")
    config = peft.LoraConfig(target_modules=["backbone.0"], modules_to_save=["head"])
    peft.get_peft_model(model, config)
    return model, model.head.modules_to_save["default"]


def test_trainer_selects_the_anchor_of_a_wrapped_head(wrapped):
    (model, head), (inputs, labels) = wrapped, blobs(64)
    head.anchor = 0.123
    trainer = quick(model, max_epochs=2).fit([(inputs, labels)], [(inputs, labels)])
    best = trainer.history[trainer.best_epoch - 1]
    least = copy.deepcopy(head).select_anchor(model.backbone(inputs), labels)
    assert head.anchor == best["anchor"] == least
    assert F.nll_loss(model(inputs), labels).item() == pytest.approx(best["val_nll"], rel=1e-5)


def test_an_anchor_that_is_set_on_a_wrapper_is_used_and_saved(wrapped):
    (model, head), inputs = wrapped, blobs(9)[0]
    model.eval().head.anchor = 0.25
    expected = head(model.backbone(inputs), torch.tensor([0.25]))[:, 0]
    torch.testing.assert_close(model(inputs), expected)
    model.head.anchor = 0.5
    state = model.state_dict()
    model.head.anchor = 0.75
    model.load_state_dict(state)
    assert model.head.anchor == head.anchor == 0.5


@pytest.mark.filterwarnings("ignore:.*(deprecated|quantiz)")
@pytest.mark.parametrize("anchor", [1, 0.3, "mean"])
def test_anchored_head_under_dynamic_quantisation(anchor):
    if torch.backends.quantized.engine == "none":
        pytest.skip("this build of torch has no quantised kernels")
    model, inputs = network("icald").eval(), blobs(50)[0]
    nn.init.normal_(model.head.anchor_to_output.weight, std=0.3)
    model.head.anchor = anchor
    quantised = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    assert not list(quantised.parameters())
    torch.testing.assert_close(quantised(inputs).exp(), model(inputs).exp(), rtol=0, atol=0.02)
