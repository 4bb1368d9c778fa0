"""How the scaling methods' parameters make logits from features [N, C]: see `_newton.Design`."""

from collections.abc import Callable

import torch
from torch import Tensor

_MAX_BLOCK_CLASSES = 24  # beyond, the Hessian's blocks cost more than the products they save


def _rounding(sums: Tensor) -> Tensor:
    return (1e-12 if sums.dtype == torch.float64 else 1e-5) * sums


def _centred_diagonal(
    mass: Tensor, first: Tensor, second: Tensor, ridge: Tensor
) -> Callable[[Tensor], Tensor]:
    """Exact for features that are uncorrelated once they are centred, class by class."""
    own = mass[:, None].clamp(min=1e-30)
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


def _inverse(blocks: Tensor, ridge: Tensor) -> Tensor:
    rounding = _rounding(blocks.diagonal(dim1=-2, dim2=-1))
    return torch.linalg.inv(blocks + torch.diag_embed(ridge + rounding))


class Diagonal:
    """Parameters [C, 2]: each class's slope on its own feature, and its bias."""

    def __init__(self, features: Tensor) -> None:
        self.features = features

    def logits(self, params: Tensor) -> Tensor:
        slopes, bias = params.T.contiguous()
        return torch.addcmul(bias, self.features, slopes)

    def pull_back(self, upstream: Tensor) -> Tensor:
        return torch.stack([(upstream * self.features).sum(0), upstream.sum(0)], 1)

    def preconditioner(self, curvature: Tensor, ridge: Tensor) -> Callable[[Tensor], Tensor]:
        weighted = curvature * self.features
        moments = weighted.sum(0)[:, None], (weighted * self.features).sum(0)[:, None]
        return _centred_diagonal(curvature.sum(0), *moments, ridge)


class Full:
    """Parameters [C, C + 1]: each class's slope on every feature, and its bias."""

    def __init__(self, features: Tensor) -> None:
        self.features = features

    def logits(self, params: Tensor) -> Tensor:
        return torch.addmm(params[:, -1], self.features, params[:, :-1].T)

    def pull_back(self, upstream: Tensor) -> Tensor:
        return torch.cat([upstream.T @ self.features, upstream.sum(0)[:, None]], 1)

    def preconditioner(self, curvature: Tensor, ridge: Tensor) -> Callable[[Tensor], Tensor]:
        if len(ridge) > _MAX_BLOCK_CLASSES:
            first, second = self.pull_back(curvature), curvature.T @ self.features.square()
            return _centred_diagonal(first[:, -1], first[:, :-1], second, ridge)
        padded = torch.cat([self.features, torch.ones_like(self.features[:, :1])], 1)
        blocks = [(column * padded.T) @ padded for column in curvature.T]
        inverse = _inverse(torch.stack(blocks), ridge)
        return lambda gradient: (inverse @ gradient[..., None])[..., 0]


class Logistic:
    """Parameters [K]: slopes of the second of two logits on features [N, K]."""

    def __init__(self, features: Tensor) -> None:
        self.features = features

    def logits(self, params: Tensor) -> Tensor:
        return self.features @ torch.stack([torch.zeros_like(params), params], 1)

    def pull_back(self, upstream: Tensor) -> Tensor:
        return upstream[:, 1] @ self.features

    def preconditioner(self, curvature: Tensor, ridge: Tensor) -> Callable[[Tensor], Tensor]:
        return _inverse(self.features.T @ (curvature[:, 1:] * self.features), ridge).matmul
