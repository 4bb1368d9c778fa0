"""How the scalings' parameters make logits from features [N, C], and their preconditioners."""

from collections.abc import Callable

import torch
from torch import Tensor

_MAX_BLOCK_CLASSES = 24  # Past so many, the Hessian's blocks cost more than the products they save.


def _rounding(sums: Tensor) -> Tensor:
    return (1e-12 if sums.dtype == torch.float64 else 1e-5) * sums


def _centred_diagonal(moments: Tensor, ridge: Tensor) -> Callable[[Tensor], Tensor]:
    """A preconditioner that is exact if each class's features are uncorrelated once centred.

    A row of ``moments`` has a class's first moments, its mass, and its second moments.
    """
    width = moments.shape[1] // 2
    first, own, second = moments.split([width, 1, width], 1)
    own = own.clamp(min=1e-30)
    mass, means = own + ridge[:, -1:], first / own
    centres = first / mass
    spreads = (second - first * means).clamp(min=0) + _rounding(second) + ridge[:, :-1]
    # What a penalised bias cannot take of the means is of rank one: Sherman and Morrison's case.
    left, along = own * ridge[:, -1:] / mass, means / spreads
    share = left / (1 + left * (means * along).sum(1, keepdim=True))

    def solve(gradient: Tensor) -> Tensor:
        centred = gradient[:, :-1] - centres * gradient[:, -1:]
        slopes = centred / spreads - share * (along * centred).sum(1, keepdim=True) * along
        bias = gradient[:, -1:] / mass - (centres * slopes).sum(1, keepdim=True)
        return torch.cat([slopes, bias], 1)

    return solve


def inverse_blocks(blocks: Tensor, ridge: Tensor) -> Tensor:
    """Inverts Hessians [..., K, K], with a ridge [..., K] and an allowance for rounding."""
    rounding = _rounding(blocks.diagonal(dim1=-2, dim2=-1))
    return torch.linalg.inv(blocks + torch.diag_embed(ridge + rounding))


class Design:
    """Parameters [C, 2]: each class's slope on its own feature, and its bias."""

    def logits(self, features: Tensor, params: Tensor) -> Tensor:
        slopes, bias = params.T.contiguous()
        return torch.addcmul(bias, features, slopes)

    def vjp(self, features: Tensor, upstream: Tensor) -> Tensor:
        """The transpose of ``logits``."""
        return torch.stack([(upstream * features).sum(0), upstream.sum(0)], 1)

    def moments(self, features: Tensor, curvature: Tensor) -> Tensor:
        """What the preconditioner needs, which adds up over chunks of rows."""
        weighted = curvature * features
        return torch.stack([weighted.sum(0), curvature.sum(0), weighted.mul_(features).sum(0)], 1)

    def preconditioner(self, moments: Tensor, ridge: Tensor) -> Callable[[Tensor], Tensor]:
        """Approximates the Hessian's inverse, from its diagonal in logits and in penalty."""
        return _centred_diagonal(moments, ridge)


class MatrixDesign(Design):
    """Parameters [C, C + 1]: each class's slope on every feature, and its bias."""

    def logits(self, features: Tensor, params: Tensor) -> Tensor:
        return torch.addmm(params[:, -1], features, params[:, :-1].T)

    def vjp(self, features: Tensor, upstream: Tensor) -> Tensor:
        return torch.cat([upstream.T @ features, upstream.sum(0)[:, None]], 1)

    def moments(self, features: Tensor, curvature: Tensor) -> Tensor:
        if features.shape[1] > _MAX_BLOCK_CLASSES:
            return torch.cat([self.vjp(features, curvature), curvature.T @ features.square()], 1)
        padded = torch.cat([features, torch.ones_like(features[:, :1])], 1)
        return torch.stack([(column * padded.T) @ padded for column in curvature.T])

    def preconditioner(self, moments: Tensor, ridge: Tensor) -> Callable[[Tensor], Tensor]:
        if moments.ndim == 2:
            return _centred_diagonal(moments, ridge)
        inverse = inverse_blocks(moments, ridge)
        return lambda gradient: (inverse @ gradient[..., None])[..., 0]
