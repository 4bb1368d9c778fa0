"""Joins the ranks' shards of a batch, for a loss that is not a mean over rows."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shard: Tensor, sizes: list[int]) -> Tensor:
        ctx.sizes = sizes
        padded = shard.new_zeros(max(sizes), *shard.shape[1:])  # gloo gathers equal shapes only.
        padded[: len(shard)] = shard
        parts = [torch.empty_like(padded) for _ in sizes]
        dist.all_gather(parts, padded)
        return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # Every rank has this same gradient, so their sum needs no message.
        return gradient.split(ctx.sizes)[dist.get_rank()] * len(ctx.sizes), None


def joined_batch(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The scores [N, C] and labels [N] of all ranks, whose N may differ.

    If all ranks take the same loss of them, the mean of their gradients, which is what
    DistributedDataParallel keeps, is the gradient of one process on the whole batch.
    """
    if world_size() == 1:
        return scores, labels
    counts = [labels.new_zeros(1) for _ in range(world_size())]
    dist.all_gather(counts, labels.new_full((1,), len(labels)))
    sizes = torch.cat(counts).tolist()
    return _Join.apply(scores, sizes), _Join.apply(labels, sizes)
