"""Measures a language model's next-token calibration, before and after a fitted temperature.

The logits are read where they lie: in bfloat16, on the model's device, with padding among them. The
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


class LanguageModel:
    def __init__(self, name: str, device: str, batch_size: int) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="right")
        self.tokenizer.pad_token = self.tokenizer.eos_token
        # Many CPUs multiply bfloat16 tens of times slower, so there only the logits are rounded.
        dtype = torch.float32 if device == "cpu" else torch.bfloat16
        self.network = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)
        self.batch_size = batch_size

    @torch.no_grad()
    def batches(self, sentences: list[str]) -> Iterator[tuple[Tensor, Tensor]]:
        """Logits [B, T, vocabulary], and the token that follows each position."""
        sentences = sorted(sentences, key=len)  # so that little of a batch is padding
        for start in range(0, len(sentences), self.batch_size):
            texts = sentences[start : start + self.batch_size]
            tokens = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
            tokens = tokens.to(self.network.device)
            labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, IGNORED).roll(-1, 1)
            labels[:, -1] = IGNORED
            yield self.network(**tokens).logits.bfloat16(), labels


def fit_temperature(model: LanguageModel, sentences: list[str]) -> float:
    batches = [(x[y != IGNORED], y[y != IGNORED]) for x, y in model.batches(sentences)]
    logits, labels = map(torch.cat, zip(*batches, strict=True))
    print(
        f"Fitting on {len(labels):,} x {logits.shape[1]:,} logits, {logits.dtype}, {logits.device}"
    )
    return fastcal.calibrate(logits, labels, "temperature", from_logits=True).temperature_


def print_scores(
    model: LanguageModel, sentences: list[str], temperatures: dict[str, float]
) -> None:
    """Of each batch's logits, only four numbers for each token are kept."""
    kept: dict[str, list[Tensor]] = {name: [] for name in temperatures}
    for logits, labels in model.batches(sentences):
        for name, temperature in temperatures.items():
            stats = fastcal.row_stats(logits, labels, temperature=temperature)
            columns = [stats.confidence, stats.predicted == labels, stats.nll, stats.brier]
            kept[name].append(torch.stack(columns)[:, labels != IGNORED])
    print(f"\n{'':6} {'Tokens':>7} {'T':>6} {'ECE':>7} {'NLL':>7} {'Brier':>7}")
    for name, temperature in temperatures.items():
        confidence, is_right, nll, brier = torch.cat(kept[name], 1).double()
        ece = fastcal.metrics.ece(confidence, is_right)
        scores = f"{ece:7.4f} {nll.mean():7.4f} {brier.mean():7.4f}"
        print(f"{name:6} {len(nll):7} {temperature:6.3f} {scores}")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path, help="where the SST-2 sentences are")
    add("--model", default="distilbert/distilgpt2", help="a causal model's name or folder")
    add("--fit-rows", type=positive, default=100, help="validation sentences to fit on")
    add("--test-rows", type=positive, default=400, help="test sentences to score")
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
        model = LanguageModel(options.model, options.device, options.batch_size)
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")
    print_scores(model, test, {"Before": 1.0, "After": fit_temperature(model, held_out)})


if __name__ == "__main__":
    main()
