"""The plain head, and what it shares with the anchored one."""

import torch
from torch import Tensor, nn

from fastcal._core import check_choice, check_integer, check_number, check_tensor
from fastcal.losses import SelfInitialising
from fastcal.ops import HEAD_PARAMS, head_log_probs, head_widths, threshold

# Where an ALD head starts: theta - t0, log sigma and log kappa. Far past the mode and with a small
# kappa, ln F is about ln kappa - ln sigma + ln(t0 - theta), so it is linear in the features, as a
# logit is. Before the mode it is exponential in them, which makes stray rows certain and wrong.
# ln F starts halfway between 0, where it saturates, and the least that the raw bounds allow there.
_ALD_START = (-50.0, 6.5, -5.5)


class Head(SelfInitialising):
    """The base of all heads, whose raw outputs hold a block of columns for each parameter."""

    output: nn.Module

    def __init__(self, in_features: int, num_classes: int, family: str, t0: float | None) -> None:
        super().__init__()
        check_choice("family", family, HEAD_PARAMS)
        threshold(family, t0)
        self.in_features = check_integer("in_features", in_features, 1)
        self.num_classes = check_integer("num_classes", num_classes, 2)
        self.family, self.t0 = family, t0

    @property
    def out_features(self) -> int:
        """The number of classes, under the name that ``nn.Linear`` gives it."""
        return self.num_classes

    def extra_repr(self) -> str:
        t0 = "" if self.t0 is None else f", t0={self.t0}"
        return f"{self.in_features}, {self.num_classes}, family={self.family!r}{t0}"

    def _initial_values(self) -> list[tuple[Tensor, Tensor | float]]:
        if self.family != "ald":
            return []
        layers = (layer for layer in self.output.modules() if isinstance(layer, nn.Linear))
        biases = [layer.bias for layer in layers if layer.bias is not None]  # LoRA's have none.
        start = torch.tensor(_ALD_START, device="cpu")
        start[0] += threshold(self.family, self.t0)
        values = start.repeat_interleave(self.num_classes).chunk(len(biases))
        return list(zip(biases, values, strict=True))

    def _check_features(self, features: Tensor) -> None:
        check_tensor("features", features)
        if features.ndim == 0 or features.shape[-1] != self.in_features:
            raise ValueError(
                f"features must have shape [..., {self.in_features}], got {tuple(features.shape)}"
            )

    def _log_probs(self, raw: Tensor) -> Tensor:
        return head_log_probs(self.family, raw, self.t0)

    def _output_layer(self, width: int, separate: bool) -> tuple[int, nn.Module]:
        """A layer that gives the raw outputs, and the number of inputs that it takes."""
        outputs = head_widths(self.family, self.num_classes)
        if separate:
            return len(outputs) * width, _BlockLinear(width, outputs)
        return width, nn.Linear(width, sum(outputs))


class _BlockLinear(nn.Module):
    """A linear layer for each equal run of the inputs."""

    def __init__(self, in_features: int, outputs: list[int]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(in_features, width) for width in outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        runs = inputs.chunk(len(self.blocks), -1)
        return torch.cat([block(run) for block, run in zip(self.blocks, runs, strict=True)], -1)


class DistributionHead(Head):
    """A replacement for a classifier's last ``nn.Linear`` that returns log-probabilities.

    Log-probabilities are valid logits, so ``F.cross_entropy`` and ``softmax`` still apply. An ALD
    head starts from biases of its own, which ``reset_parameters`` restores.

    Args:
        in_features: The width of the features.
        num_classes: C.
        family: ``"softmax"``; ``"gumbel"``, which divides the logits by a learned scale for each
            row; or a family of :func:`fastcal.cdf_probs`.
        t0: Where the CDFs are taken; by default the family's own point.
        hidden_features: If given, a hidden layer of this width, with ReLU, comes first.
        dropout: The rate after the hidden layer; by default 0.5.
        separate_hidden: Gives each parameter its own hidden layer, as Sheng and Henao do.

    Example:
        >>> fastcal.nn.DistributionHead(16, 3)(torch.zeros(8, 16)).shape
        torch.Size([8, 3])
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        family: str = "ald",
        *,
        t0: float | None = None,
        hidden_features: int | None = None,
        dropout: float | None = None,
        separate_hidden: bool = False,
    ) -> None:
        super().__init__(in_features, num_classes, family, t0)

        self.hidden: nn.Module = nn.Identity()
        if hidden_features is None:
            if separate_hidden or dropout is not None:
                raise ValueError("dropout and separate_hidden need hidden_features, got None")
            _, self.output = self._output_layer(in_features, False)
        else:
            check_integer("hidden_features", hidden_features, 1)
            dropout = 0.5 if dropout is None else check_number("dropout", dropout, 0, 1)
            width, self.output = self._output_layer(hidden_features, separate_hidden)
            layers = nn.Linear(in_features, width), nn.ReLU(), nn.Dropout(dropout)
            self.hidden = nn.Sequential(*layers)
        self.reset_parameters()

    def raw(self, features: Tensor) -> Tensor:
        """Return the family's parameters side by side, with positive ones as logarithms.

        For the ALD that is the [..., 3C] that :func:`fastcal.ald_nll` takes.

        Args:
            features: Of shape [..., in_features].

        Returns:
            [..., width], with a block of columns for each parameter.
        """
        self._check_features(features)
        return self.output(self.hidden(features))

    def forward(self, features: Tensor, *, output: str = "log_probs") -> Tensor:
        """Return the log-probabilities of the classes.

        Args:
            features: Of shape [..., in_features].
            output: ``"raw"`` gives the result of :meth:`raw` instead, with the module's hooks run.

        Returns:
            [..., C] for log-probabilities.
        """
        check_choice("output", output, ("log_probs", "raw"))
        raw = self.raw(features)
        return raw if output == "raw" else self._log_probs(raw)
