"""Heads and losses inside a model that transformers builds and loads."""

import pytest
import torch

from fastcal.losses import CWLSLoss, EvidentialLoss
from fastcal.nn import AnchoredHead, DistributionHead, NaturalPosteriorHead

transformers = pytest.importorskip("transformers", reason="the extra 'text' is not installed")


def parts():
    return {
        "posterior": NaturalPosteriorHead(8, 3),
        "anchored": AnchoredHead(8, 3),
        "separate": DistributionHead(8, 3, hidden_features=4, separate_hidden=True),
        "cwls": CWLSLoss(0.7, 1.8),
        "evidential": EvidentialLoss(),
    }


class Model(transformers.BertPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.bert, self.parts = transformers.BertModel(config), torch.nn.ModuleDict(parts())
        self.post_init()


@pytest.fixture
def config():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 9}
    return transformers.BertConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)


@pytest.fixture
def empty_memory_is_nan():
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(before)


@pytest.mark.usefixtures("empty_memory_is_nan")
@pytest.mark.parametrize("is_pretrained", [False, True])
def test_what_the_checkpoint_lacks_starts_as_when_built_alone(config, is_pretrained, tmp_path):
    transformers.BertModel(config).save_pretrained(tmp_path)
    model = Model.from_pretrained(tmp_path) if is_pretrained else Model(config)
    found, expected = model.parts.state_dict(), torch.nn.ModuleDict(parts()).state_dict()
    for name, value in found.items():
        assert value.isfinite().all()
        if ".flow." in name:  # These are uniform within one over the root of the latent width.
            assert 0.05 < value.abs().max() <= 0.25
        elif name.startswith(("cwls", "evidential", "anchored._", "anchored.output.bias")) or (
            name.startswith("separate.output") and name.endswith("bias")
        ):
            torch.testing.assert_close(value, expected[name], rtol=0, atol=0)


def test_what_was_trained_comes_back(config, tmp_path):
    model, labels = Model(config), torch.arange(12) % 3
    for parameter in model.parts.parameters():
        torch.nn.init.zeros_(parameter)  # Even zeros must not pass for missing values.
    model.parts.anchored.anchor = 0.25
    model.parts.evidential.set_progress(4)
    for _ in range(2):
        model.parts.cwls(torch.randn(12, 3), labels)
    model.save_pretrained(tmp_path)
    loaded = Model.from_pretrained(tmp_path)
    assert loaded.parts.cwls.fitted
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
