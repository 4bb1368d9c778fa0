"""The language model example, on a few real sentences."""

import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar

pytest.importorskip("transformers", reason="the extra 'text' is not installed")


def test_it_prints_what_each_sentence_alone_gives(example, data_folder, capsys, tmp_path):
    script = example("language_model")
    rows = example("data_files").read_sst(data_folder / "sst", "sst2", "dev")
    splits = {"dev": [text for text, _ in rows[:5]], "test": [text for text, _ in rows[5:10]]}
    for split, texts in (splits | {"train": splits["test"]}).items():
        (tmp_path / f"stsa.binary.{split}").write_text("".join(f"0 {x}\n" for x in texts), "utf-8")
    script.main([str(tmp_path), "--batch-size", "3", "--steps", "1", "--device", "cpu"])
    before, after, tuned, _ = (
        [*map(float, x.split()[1:])] for x in capsys.readouterr().out.splitlines()[-4:]
    )
    assert tuned[2] < before[2] - 0.1  # It was trained on these very sentences.

    model = script.LanguageModel("distilbert/distilgpt2", "cpu", 1)

    @torch.no_grad()
    def unpadded(texts):
        tokens = [model.tokenizer(text, return_tensors="pt").input_ids for text in texts]
        logits = torch.cat([model.network(x).logits[0, :-1] for x in tokens])
        return logits.double(), torch.cat([x[0, 1:] for x in tokens])

    logits, labels = unpadded(splits["dev"])
    fitted = minimize_scalar(
        lambda t: F.cross_entropy(logits / t, labels).item(), bounds=(0.5, 2)
    ).x
    logits, labels = unpadded(splits["test"])
    for printed, temperature in ((before, 1), (after, fitted)):
        probs = (logits / temperature).softmax(1)
        confidence, predicted = probs.max(1)
        gaps = torch.bincount((15 * confidence).long(), confidence - (predicted == labels).double())
        expected = [
            temperature,
            gaps.abs().sum() / len(labels),
            F.cross_entropy(logits / temperature, labels),
            (probs - F.one_hot(labels, probs.shape[1])).square().sum(1).mean(),
            (predicted == labels).double().mean(),
        ]
        assert printed == pytest.approx([*map(float, expected)], abs=1e-3)
