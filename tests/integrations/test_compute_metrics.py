"""The manual's ``compute_metrics``, in a real evaluation by transformers' Trainer."""

import re

import pytest
import torch
from engines import ROOT

from fastcal import metrics

transformers = pytest.importorskip("transformers", reason="the extra 'text' is not installed")


@pytest.mark.parametrize("task", ["Sequence", "Token"])
def test_batches_give_the_metrics_of_all_rows(tmp_path, task):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=20, num_labels=3, initializer_range=0.5, **sizes)
    model = getattr(transformers, f"BertFor{task}Classification")(config).eval()
    tokens = torch.randint(1, 20, (29, 5))
    labels = torch.randint(3, (29, 5) if task == "Token" else (29,))
    if task == "Token":
        labels[::2, 3:] = -100
    with torch.no_grad():
        logits = model(tokens).logits

    rows = [{"input_ids": x, "labels": y} for x, y in zip(tokens, labels, strict=True)]
    names = {"model": model, "validation": rows, "output_dir": tmp_path}
    section = (ROOT / "docs" / "integrations.md").read_text().split("## Hugging Face")[1]
    exec(re.search(r"```py\n(.*?)```", section, re.DOTALL)[1], names)

    # A second evaluation starts afresh.
    for scores, count in ((names["scores"], 29), (names["trainer"].evaluate(rows[:10]), 10)):
        for metric in (metrics.ece, metrics.nll, metrics.brier):
            whole = metric(logits[:count], labels[:count], from_logits=True)
            assert scores[f"eval_{metric.__name__}"] == pytest.approx(whole, rel=1e-4)
