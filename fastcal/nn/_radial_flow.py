"""A density from a stack of radial maps."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from fastcal._core import computable
from fastcal.losses import SelfInitialising


class RadialFlow(SelfInitialising):
    """Maps points [..., features] to their log-density [...].

    Each layer sends x to x + B (x - centre) / (A + |x - centre|), and the last one's output is
    standard normal. A > 0 and B > -A keep a layer invertible.
    """

    def __init__(self, features: int, layers: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.empty(layers, features))
        self.raw_widths = nn.Parameter(torch.empty(layers))
        self.raw_strengths = nn.Parameter(torch.empty(layers))
        self.reset_parameters()

    def forward(self, points: Tensor) -> Tensor:
        """Return the log-density [...] of points [..., features]."""
        images, log_determinant = self.transform(points)
        log_normal = -(images.square() + math.log(2 * math.pi)).sum(-1) / 2
        return log_normal + log_determinant

    def transform(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's output, and the log-determinant of the whole map."""
        points, centres, raw_widths, raw_strengths = computable(
            points, self.centres, self.raw_widths, self.raw_strengths
        )
        widths = softplus(raw_widths)
        strengths = softplus(raw_strengths) - widths
        radii = []
        for centre, width, strength in zip(centres, widths, strengths, strict=True):
            offsets = points - centre
            radii.append(torch.linalg.vector_norm(offsets, dim=-1, keepdim=True))
            points = points + strength / (width + radii[-1]) * offsets
        spans = widths + torch.cat(radii, -1)
        across, along = (strengths / spans).log1p(), (widths * strengths / spans**2).log1p()
        return points, ((points.shape[-1] - 1) * across + along).sum(-1)

    def extra_repr(self) -> str:
        return f"features={self.centres.shape[1]}, layers={len(self.centres)}"

    def _initial_values(self) -> list[tuple[Tensor, Tensor | float]]:
        bound = self.centres.shape[-1] ** -0.5
        return [(p, torch.empty_like(p).uniform_(-bound, bound)) for p in self.parameters()]
