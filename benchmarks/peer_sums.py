"""The SMMD loss without its N x N arrays: in tiles that stay in cache, and through KeOps."""

import math

import peers
import torch
import torch.nn.functional as F

TILE = 512


def _tiles(rows):
    runs = [slice(start, start + TILE) for start in range(0, rows, TILE)]
    return [(first, second) for index, first in enumerate(runs) for second in runs[index:]]


def _tiled_median(points):
    if points.shape[1] < peers.MANY_CLASSES:
        return peers.median_distance(points)
    left, right = peers.gram_factors(points)
    halves = []  # of the squared distances, negated
    for first, second in _tiles(len(points)):
        tile = left[first] @ right[second].T
        if first == second:
            tile = tile[tuple(torch.triu_indices(*tile.shape, 1))]
        halves.append(tile.flatten())
    return (-2 * torch.cat(halves).median()).sqrt()


class _TiledSmmd(torch.autograd.Function):
    """Takes each pair once, and its gradient in the same pass."""

    @staticmethod
    def forward(ctx, probs, labels):
        rows, classes = probs.shape
        bandwidth = _tiled_median(probs)
        left, right = peers.gram_factors(probs / bandwidth)
        residuals = F.one_hot(labels, classes) - probs
        with_ones = F.pad(probs, (0, 1), value=1)
        smoothed, pulled = torch.zeros_like(probs), torch.zeros_like(with_ones)
        for first, second in _tiles(rows):
            kernel = (left[first] @ right[second].T).exp_()
            if first == second:
                kernel.fill_diagonal_(0)
            terms = (residuals[first] @ residuals[second].T).mul_(kernel)
            smoothed[first].addmm_(kernel, residuals[second])
            pulled[first].addmm_(terms, with_ones[second])
            if first != second:
                smoothed[second].addmm_(kernel.T, residuals[first])
                pulled[second].addmm_(terms.T, with_ones[first])
        pull = (probs * pulled[:, -1:] - pulled[:, :-1]) / bandwidth**2
        pairs = rows * (rows - 1)
        ctx.save_for_backward((smoothed + pull) * (-2 / pairs))
        return (residuals * smoothed).sum() / pairs

    @staticmethod
    def backward(ctx, upstream):
        return ctx.saved_tensors[0] * upstream, None


def tiled_smmd_loss(probs, labels):
    return _TiledSmmd.apply(peers.normalised_if_binary(probs), labels)


def keops_smmd_loss(probs, labels):
    """KeOps has no median, so that is PyTorch's."""
    from pykeops.torch import LazyTensor

    rows, classes = probs.shape
    probs = peers.normalised_if_binary(probs)
    scaled = probs / (math.sqrt(2) * _tiled_median(probs.detach()))
    kernel = (-LazyTensor(scaled[:, None]).sqdist(LazyTensor(scaled[None]))).exp()
    residuals = F.one_hot(labels, classes) - probs
    return (residuals * (kernel @ residuals - residuals)).sum() / (rows * (rows - 1))
