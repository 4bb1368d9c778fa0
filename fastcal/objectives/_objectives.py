"""The three objectives. They hold settings only, so one can serve several models."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from fastcal._core import (
    IGNORE_INDEX,
    check_choice,
    check_flag,
    check_integer,
    check_number,
    check_tensor,
)
from fastcal.objectives._gather import joined_batch
from fastcal.ops import (
    LEVELS,
    LOSS_KERNELS,
    check_bandwidth,
    class_indices,
    constant,
    head_gaps,
    head_log_probs,
    head_nll,
    is_readable,
    smmd_loss,
)
from fastcal.reference import nll


class HeadLike(Protocol):
    """What an objective needs of a head from :mod:`fastcal.nn`, which builds on this package."""

    family: str
    t0: float | None
    num_classes: int

    def __call__(self, features: Tensor, *anchors: Tensor) -> Tensor: ...

    def raw(self, features: Tensor) -> Tensor: ...


@dataclass(frozen=True, kw_only=True)
class Objective:
    ignore_index: int = IGNORE_INDEX

    def __post_init__(self) -> None:
        check_integer("ignore_index", self.ignore_index)

    def __call__(self, head: HeadLike, features: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def _check_head(self, head: HeadLike) -> None:
        """Raises if the head does not suit."""

    def _nll(self, head: HeadLike, raw: Tensor, labels: Tensor) -> Tensor:
        return head_nll(head.family, raw, labels, head.t0, "mean", self.ignore_index)


@dataclass(frozen=True)
class NLL(Objective):
    """The mean negative log-likelihood. An anchored head is read at the anchor 1.

    Args:
        ignore_index: Rows with this label are left out, in this and every objective.
    """

    def __call__(self, head: HeadLike, features: Tensor, labels: Tensor) -> Tensor:
        return self._nll(head, head.raw(features), labels)


@dataclass(frozen=True)
class MMD(Objective):
    """NLL + alpha :func:`fastcal.smmd_loss`, with that function's options.

    Args:
        global_batch: Under ``torch.distributed``, takes both terms over the rows of all ranks, so
            that pairs across ranks count too. Every rank must then take the loss at each step,
            and all get the same value. In a single process it changes nothing.
    """

    alpha: float = 0.1
    _: KW_ONLY
    level: str = "canonical"
    kernel: str = "rbf"
    bandwidth: str | float = "median"
    global_batch: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("alpha", self.alpha, 0)
        check_choice("level", self.level, LEVELS)
        check_choice("kernel", self.kernel, LOSS_KERNELS)
        check_bandwidth(self.bandwidth)
        check_flag("global_batch", self.global_batch)

    def __call__(self, head: HeadLike, features: Tensor, labels: Tensor) -> Tensor:
        log_probs = head_log_probs(head.family, head.raw(features), head.t0)
        labels = class_indices(labels, "features", features, head.num_classes, self.ignore_index)
        log_probs, labels = log_probs.reshape(-1, head.num_classes), labels.flatten()
        if self.global_batch:
            log_probs, labels = joined_batch(log_probs, labels)
        penalty = smmd_loss(
            log_probs.exp(),
            labels,
            level=self.level,
            kernel=self.kernel,
            bandwidth=self.bandwidth,
            ignore_index=self.ignore_index,
        )
        return nll(log_probs, labels, "mean", self.ignore_index) + self.alpha * penalty


@dataclass(frozen=True)
class ICALD(Objective):
    """Decoupled dual-stream optimisation (DDSO) of an :class:`fastcal.nn.AnchoredHead`.

    The loss is NLL at the anchor 1, through the whole model, plus beta times
    :func:`fastcal.icald_penalty` at other anchors, which trains the head.

    Args:
        beta: The weight of the penalty.
        anchors: How many anchors to draw uniformly for each batch, or the anchors themselves.
            Sheng and Henao draw 5 for tables, 10 for images and 15 for text. Like dropout, the
            draws come from torch's generator, which ``Trainer`` seeds and restores.
        gradient_scale: The share of the penalty's gradient that reaches the backbone.
    """

    beta: float = 0.1
    anchors: int | Sequence[float] = 5
    gradient_scale: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("beta", self.beta, 0)
        check_number("gradient_scale", self.gradient_scale, 0, 1)
        given = self.anchors.tolist() if hasattr(self.anchors, "tolist") else self.anchors
        anchors: int | tuple[float, ...]
        if isinstance(given, (list, tuple)):
            anchors = tuple(check_number("anchors", anchor, 0, 1) for anchor in given)
            check_integer("the number of anchors", len(anchors), 1)
        else:
            anchors = check_integer("anchors", given, 1)
        object.__setattr__(self, "anchors", anchors)

    def __call__(self, head: HeadLike, features: Tensor, labels: Tensor) -> Tensor:
        self._check_head(head)
        check_tensor("features", features)
        anchors = self._draw(features)
        at_one, at_anchors = self._streams(head, features, anchors)
        likelihood = self._nll(head, at_one, labels)
        return likelihood.add(self._penalty(head, at_anchors, labels, anchors), alpha=self.beta)

    def _check_head(self, head: HeadLike) -> None:
        if not hasattr(head, "anchor"):
            raise TypeError(f"ICALD needs head to be an AnchoredHead, got {type(head).__name__}")

    def _streams(self, head: Any, features: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        """Raw outputs at the anchor 1, and [K, ..., width] at the others."""
        stream = features.detach()
        if self.gradient_scale:
            stream = stream + self.gradient_scale * (features - stream)
        return head.raw(features), head.raw(stream, anchors).movedim(-2, 0)

    def _draw(self, features: Tensor) -> Tensor:
        dtype = torch.promote_types(features.dtype, torch.float32)
        if not isinstance(self.anchors, int):
            return constant(self.anchors, dtype, features.device)
        return torch.rand(self.anchors, dtype=dtype, device=features.device)

    def _penalty(self, head: HeadLike, raw: Tensor, labels: Tensor, anchors: Tensor) -> Tensor:
        counted = labels.long() != self.ignore_index
        each = anchors.view(-1, *[1] * labels.ndim).expand(raw.shape[:-1])
        if is_readable(counted) and counted.all():
            return head_gaps(head.family, raw, each, head.t0, "mean")
        gaps = torch.where(counted, head_gaps(head.family, raw, each, head.t0), 0)
        return gaps.sum() / (counted.sum() * len(anchors))
