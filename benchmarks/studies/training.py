"""Trains one network for each split, and stops each early under every prediction rule."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastcal.nn import AnchoredHead, Classifier
from studies.stack import Stack
from studies.tables import Part, Split

BATCH, LEARNING_RATE, WEIGHT_DECAY, PATIENCE = 128, 1e-3, 1e-4, 50
ANCHORS = [step / 20 for step in range(20, -1, -1)]  # those that fastcal.Trainer tries

Scored = dict[str, list[tuple[float, float | str | None]]]


def _stacked(parts: Sequence[Part]) -> Part:
    return Part(*(torch.stack(tensors) for tensors in zip(*parts, strict=True)))


def _nll_sums(log_probs: Tensor, labels: Tensor) -> Tensor:
    """[copies, K], from log-probabilities [copies, N, K, C]."""
    return -log_probs.take_along_dim(labels[..., None, None], -1).sum((1, 3)).double()


@torch.no_grad()
def _validate(model: Classifier, rows: Part) -> Scored:
    """For each prediction rule, every copy's NLL and anchor."""
    model.eval()
    if not isinstance(model.head, AnchoredHead):
        losses = _nll_sums(model(rows.inputs)[:, :, None], rows.labels) / rows.labels.shape[1]
        return {"plain": [(loss, None) for loss in losses[:, 0].tolist()]}
    model.head.anchor, sums = "mean", 0
    for inputs, labels in zip(*(tensor.split(BATCH // 2, 1) for tensor in rows), strict=True):
        features = model.backbone(inputs)
        at_anchors = model.head(features, features.new_tensor(ANCHORS))
        sums += _nll_sums(torch.cat([at_anchors, model.head(features)[:, :, None]], 2), labels)
    losses = sums / rows.labels.shape[1]
    return {
        "best": [(row[:-1].min().item(), ANCHORS[row[:-1].argmin()]) for row in losses],
        "one": [(row[0].item(), 1.0) for row in losses],
        "mean": [(row[-1].item(), "mean") for row in losses],
    }


def train(
    members: Sequence[Classifier],
    splits: Sequence[Split],
    epochs: int,
    patience: int = PATIENCE,
) -> dict[str, Any]:
    """Under ``"rules"``, each rule has for each split the epoch of least validation NLL.

    The rule does not affect the steps, so one training serves them all. A rule whose patience has
    run out keeps its epoch, as if training had ended there.
    """
    stack = Stack(members)
    rows, validation = (_stacked([split[part] for split in splits]) for part in (0, 1))
    optimizer = torch.optim.Adam(
        stack.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
    )
    copies, count = rows.labels.shape
    every_copy = torch.arange(copies)[:, None]
    rules: dict[str, list[dict[str, Any]]] = {}
    for epoch in range(1, epochs + 1):
        stack.train()
        order = torch.stack([torch.randperm(count) for _ in range(copies)])
        inputs, labels = (tensor[every_copy, order].split(BATCH, 1) for tensor in rows)
        for step in range(len(labels)):
            stack.model.set_progress(epoch - 1 + step / len(labels))
            optimizer.zero_grad()
            stack(inputs[step], labels[step].contiguous()).backward()
            optimizer.step()
        for rule, scores in _validate(stack.model, validation).items():
            fresh = [{"nll": math.inf, "epoch": 0, "history": []} for _ in scores]
            for member, (nll, anchor) in enumerate(scores):
                best = rules.setdefault(rule, fresh)[member]
                if epoch - best["epoch"] > patience:
                    continue
                if math.isnan(nll):
                    raise RuntimeError(f"split {member}'s validation NLL is NaN in epoch {epoch}")
                best["history"].append(nll)
                if nll < best["nll"]:
                    best.update(nll=nll, epoch=epoch, anchor=anchor, weights=stack.weights(member))
        if epoch - max(best["epoch"] for found in rules.values() for best in found) >= patience:
            break
    return {"rules": rules, "epoch": epoch}
