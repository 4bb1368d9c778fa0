"""A calibrator's module within transformers' ``generate``."""

import pytest
import torch

import fastcal


@pytest.mark.parametrize("class_dim", [None, 1, 2])
def test_generate_samples_from_the_calibrated_distribution(class_dim):
    transformers = pytest.importorskip("transformers", reason="the extra 'text' is not installed")
    sizes = {"vocab_size": 30, "n_positions": 16, "n_embd": 8, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(**sizes, initializer_range=1.0, bos_token_id=0, eos_token_id=0)
    model, tokens = transformers.GPT2LMHeadModel(config).eval(), torch.randint(1, 30, (20, 10))
    logits = model(tokens).logits
    labels = torch.distributions.Categorical(logits=logits / 2).sample()
    scores = logits.movedim(-1, class_dim or -1)
    scaling = fastcal.calibrate(
        scores, labels, "temperature", from_logits=True, class_dim=class_dim
    )
    output = model.generate(
        tokens[:3],
        attention_mask=torch.ones_like(tokens[:3]),
        logits_processor=transformers.LogitsProcessorList([scaling.to_module(log=True)]),
        bad_words_ids=[[7]],
        do_sample=True,
        top_k=0,
        max_new_tokens=4,
        pad_token_id=0,
        output_scores=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    raw = torch.stack(output.logits).index_fill(-1, torch.tensor(7), -torch.inf)
    expected = (raw / scaling.temperature_).log_softmax(-1)
    assert scaling.temperature_ > 1.5
    torch.testing.assert_close(torch.stack(output.scores), expected)
