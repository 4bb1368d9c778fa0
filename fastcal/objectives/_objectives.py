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
    checked_nll,
    class_indices,
    constant,
    smmd_loss,
)
from fastcal.reference import anchor_gaps


class HeadLike(Protocol):
    """What an objective needs of a head from :mod:`fastcal.nn`, which builds on this package.

    An objective gets every tensor by calling the head, so that hooks and wrappers take part.
    """

    family: str
    num_classes: int

    def __call__(self, features: Tensor, **options: Any) -> Tensor: ...


def is_anchored(head: object) -> bool:
    """Whether the head is anchored. Unlike ``isinstance``, this sees through wrappers."""
    return hasattr(head, "select_anchor")


def training_log_probs(head: HeadLike, features: Tensor) -> Tensor:
    """Returns the log-probabilities to train on. An anchored head's are at the anchor 1."""
    return head(features, anchors=1.0) if is_anchored(head) else head(features)


@dataclass(frozen=True, kw_only=True)
class Objective:
    """The base of all training objectives.

    Args:
        ignore_index: Rows with this label are left out.
    """

    ignore_index: int = IGNORE_INDEX

    def __post_init__(self) -> None:
        check_integer("ignore_index", self.ignore_index)

    def __call__(self, head: HeadLike, features: Tensor, labels: Tensor) -> Tensor:
        """Return a batch's loss.

        Args:
            head: A head from :mod:`fastcal.nn`.
            features: Of shape [..., in_features].
            labels: Class indices [...].

        Returns:
            A scalar: the mean over the rows that are not ignored.
        """
        raise NotImplementedError

    def _check_head(self, head: HeadLike) -> None:
        """Raises if the head does not suit."""

    def _rows(self, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """A head's output as rows [N, C], and checked class indices [N]."""
        name, classes = "the head's output", scores.shape[-1]
        labels = class_indices(labels, name, scores, classes, self.ignore_index)
        return scores.reshape(-1, classes), labels.flatten()

    def _nll(self, log_probs: Tensor, labels: Tensor) -> Tensor:
        return checked_nll(log_probs, labels, "mean", self.ignore_index)


@dataclass(frozen=True)
class NLL(Objective):
    """The mean negative log-likelihood. An anchored head is read at the anchor 1.

    Args:
        ignore_index: Rows with this label are left out.

    Example:
        >>> head, labels = fastcal.nn.DistributionHead(16, 3), torch.arange(8) % 3
        >>> fastcal.objectives.NLL()(head, torch.zeros(8, 16), labels).backward()
    """

    def __call__(self, head: HeadLike, features: Tensor, labels: Tensor) -> Tensor:
        return self._nll(*self._rows(training_log_probs(head, features), labels))


@dataclass(frozen=True)
class MMD(Objective):
    """The NLL plus ``alpha`` times the kernel calibration error, :func:`fastcal.smmd_loss`.

    Args:
        alpha: The weight of the calibration error, at least 0.
        level, kernel, bandwidth: As for :func:`fastcal.smmd_loss`.
        global_batch: Under ``torch.distributed``, takes both terms over the rows of all ranks, so
            that pairs across ranks count too. Every rank must then take the loss at each step,
            and all get the same value. In a single process it changes nothing.
        ignore_index: Rows with this label are left out.

    Example:
        >>> head, labels = fastcal.nn.DistributionHead(16, 3), torch.arange(8) % 3
        >>> fastcal.objectives.MMD(alpha=0.5)(head, torch.zeros(8, 16), labels).backward()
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
        log_probs, labels = self._rows(training_log_probs(head, features), labels)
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
        return self._nll(log_probs, labels) + self.alpha * penalty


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
        ignore_index: Rows with this label are left out.

    Example:
        >>> head, labels = fastcal.nn.AnchoredHead(16, 3), torch.arange(8) % 3
        >>> fastcal.objectives.ICALD(anchors=10)(head, torch.zeros(8, 16), labels).backward()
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
        log_probs, labels = self._rows(training_log_probs(head, features), labels)
        stream = features.detach()
        if self.gradient_scale:
            stream = stream + self.gradient_scale * (features - stream)
        gaps = anchor_gaps(head(stream, anchors=anchors), anchors).reshape(-1, len(anchors))
        counted = labels != self.ignore_index
        penalty = torch.where(counted, gaps.mean(1), 0).sum() / counted.sum()
        return self._nll(log_probs, labels).add(penalty, alpha=self.beta)

    def _check_head(self, head: HeadLike) -> None:
        if not is_anchored(head):
            raise TypeError(f"ICALD needs head to be an AnchoredHead, got {type(head).__name__}")

    def _draw(self, features: Tensor) -> Tensor:
        dtype = torch.promote_types(features.dtype, torch.float32)
        if not isinstance(self.anchors, int):
            return constant(self.anchors, dtype, features.device)
        return torch.rand(self.anchors, dtype=dtype, device=features.device)
