"""Runs several copies of a small classifier as one, with a leading axis for the copies.

A step of such a network is mostly Python, so five copies cost little more than one. Each copy has
its own weights, rows and loss, and Adam treats every weight alone, so the copies do not interact.
"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

import fastcal
from fastcal.nn import AnchoredHead, Classifier


class _Linear(nn.Module):
    def __init__(self, layer: nn.Linear, reads_anchors: bool) -> None:
        super().__init__()
        # Transposed in memory, as its gradient comes, which saves a copy at each step.
        self.weight = nn.Parameter(layer.weight.data.mT.contiguous())
        self.bias, self.reads_anchors = layer.bias, reads_anchors

    def forward(self, x: Tensor) -> Tensor:
        if self.reads_anchors:  # All copies and rows share them, as [K, 1] or as [1, 1, 1].
            x = x.expand(len(self.weight), 1, *(x.shape if x.ndim == 2 else [1]))
        rows, weight = x.flatten(1, -2), self.weight
        out = rows.bmm(weight) if self.bias is None else self.bias[:, None].baddbmm(rows, weight)
        return out if x.ndim == 3 else out.unflatten(1, x.shape[1:-1])


class _Mapped(nn.Module):
    """Any other layer, such as the natural posterior network's flow."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.call = vmap(lambda weights, x: functional_call(layer, weights, x))
        for name, weight in layer.named_parameters():
            self.register_parameter(name, weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.call(dict(self.named_parameters()), x)


class _HalfDropout(nn.Module):
    """Dropout at 0.5 from one random byte for each unit, which is far quicker on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        words = torch.empty(-(-x.numel() // 8), dtype=torch.int64, device=x.device).random_()
        return x * (words.view(torch.uint8)[: x.numel()] & 2).view(x.shape).to(x.dtype)


class Stack(nn.Module):
    """``model`` maps inputs [copies, N, D] as ``members`` would, and has their parameter names."""

    def __init__(self, members: Sequence[Classifier]) -> None:
        super().__init__()
        self.members = list(members)
        self.model = model = copy.deepcopy(members[0])
        for name, weight in model.named_parameters():
            weight.data = torch.stack([member.get_parameter(name).data for member in members])
        first = model.head.embedding[0] if isinstance(model.head, AnchoredHead) else None
        for name, layer in list(model.named_modules()):
            if isinstance(layer, nn.Linear):
                model.set_submodule(name, _Linear(layer, layer is first))
            elif isinstance(layer, nn.Dropout) and layer.p == 0.5:
                model.set_submodule(name, _HalfDropout())
            elif list(layer.parameters(recurse=False)):
                model.set_submodule(name, _Mapped(layer))

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """The sum of the copies' losses."""
        model, objective = self.model, self.model.objective
        # These two relate the rows of a batch to each other, so they are taken copy by copy.
        if isinstance(model.loss, fastcal.losses.CWLSLoss):
            batches = zip(self.members, model(inputs), labels, strict=True)
            return sum(member.loss(scores, truth) for member, scores, truth in batches)
        if isinstance(objective, fastcal.objectives.MMD):
            log_probs = model(inputs)
            options = {key: getattr(objective, key) for key in ("level", "kernel", "bandwidth")}
            batches = zip(log_probs.exp(), labels, strict=True)
            penalty = sum(fastcal.smmd_loss(*batch, **options) for batch in batches)
            likelihood = log_probs.gather(-1, labels[..., None]).sum() / labels.shape[1]
            return objective.alpha * penalty - likelihood
        return model(inputs, labels) * len(self.members)

    def weights(self, member: int) -> dict[str, Tensor]:
        """One copy's parameters, for the ``state_dict`` of a member."""
        found = {name: p.detach()[member].clone() for name, p in self.model.named_parameters()}
        return {name: p.T if name.endswith(".weight") else p for name, p in found.items()}
