"""Measures a language model's next-token calibration, fits a temperature, and fine-tunes for it.

No batch's logits are ever stored whole: fastcal takes the hidden states and the last layer. The
sentences are from Socher et al., "Recursive Deep Models for Semantic Compositionality Over a
Sentiment Treebank".
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import torch
from common import positive
from data_files import read_sst
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import fastcal

IGNORED = -100  # the label of padding, for fastcal as for torch
SHOWN = ("ece", "nll", "brier", "accuracy")


class LanguageModel:
    def __init__(self, name: str, device: str, batch_size: int) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right")
        self.tokenizer.pad_token = self.tokenizer.eos_token
        network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
        self.network, self.head = network, network.get_output_embeddings()
        self.batch_size = batch_size

    def batches(self, sentences: list[str]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields hidden states [B, T, D], and the token that follows each position."""
        for start in range(0, len(sentences), self.batch_size):
            texts = sentences[start : start + self.batch_size]
            tokens = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
            tokens = tokens.to(self.network.device)
            labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, IGNORED).roll(-1, 1)
            labels[:, -1] = IGNORED
            yield self.network.base_model(**tokens).last_hidden_state, labels


def fine_tune(model: LanguageModel, sentences: list[str], strength: float, rate: float) -> None:
    """Takes a step on each batch, for the NLL plus ``strength`` times the confidence's SMMD."""
    optimiser = torch.optim.AdamW(model.network.parameters(), rate, fused=True)
    for hidden, labels in model.batches(sentences):
        stats = fastcal.linear_row_stats(hidden, model.head.weight, labels, model.head.bias)
        kept = labels != IGNORED
        smmd = fastcal.smmd_loss(stats.confidence[kept], (stats.predicted == labels)[kept])
        (stats.nll[kept].mean() + strength * smmd).backward()
        optimiser.step()
        optimiser.zero_grad()


@torch.no_grad()
def print_scores(title: str, model: LanguageModel, held_out: list[str], test: list[str]) -> None:
    """Scores the test sentences as they are, and under the temperature of the held-out ones."""
    scaling = fastcal.calibrators.TemperatureScaling(from_logits=True)
    for hidden, labels in model.batches(held_out):
        scaling.partial_fit(hidden, labels, layer=model.head)
    totals = {t: fastcal.metrics.Accumulator(from_logits=True) for t in (1, scaling.temperature_)}
    for hidden, labels in model.batches(test):
        for temperature, accumulator in totals.items():
            accumulator.update(hidden, labels, layer=lambda x, t=temperature: model.head(x) / t)
    for temperature, accumulator in totals.items():
        scores = accumulator.compute()
        print(f"{title:12} {temperature:6.3f}", *(f"{scores[name]:8.4f}" for name in SHOWN))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path, help="where the SST-2 sentences are")
    add("--model", default="distilbert/distilgpt2", help="a causal model's name or folder")
    add("--fit-rows", type=positive, default=100, help="validation sentences to fit on")
    add("--test-rows", type=positive, default=400, help="test sentences to score")
    add("--steps", type=int, default=20, help="of fine-tuning, on training sentences")
    add("--smmd", type=float, default=10.0, help="the factor on the SMMD; 0 trains on NLL alone")
    add("--learning-rate", type=float, default=5e-5, help="AdamW's")
    add("--batch-size", type=positive, default=16, help="sentences at a time")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu", help="where to run")
    add("--seed", type=int, default=0, help="for the choice of sentences")
    options = parser.parse_args(argv)
    torch.manual_seed(options.seed)

    def sample(split: str, count: int) -> list[str]:
        rows = read_sst(options.folder, "sst2", split)
        return [rows[index][0] for index in torch.randperm(len(rows))[:count]]

    try:
        held_out, test = sample("dev", options.fit_rows), sample("test", options.test_rows)
        train = sample("train", options.steps * options.batch_size) if options.steps > 0 else []
        model = LanguageModel(options.model, options.device, options.batch_size)
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")
    for sentences in (held_out, test):
        sentences.sort(key=len)  # so that little of a batch is padding
    print(f"{'':12} {'T':>6}", *(f"{name:>8}" for name in SHOWN))
    print_scores("Pretrained", model, held_out, test)
    if train:
        fine_tune(model, train, options.smmd, options.learning_rate)
        print_scores("Fine-tuned", model, held_out, test)


if __name__ == "__main__":
    main()
