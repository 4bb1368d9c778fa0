"""Checks the rows that a loss takes: their class axis, their labels and their probabilities."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fastcal._core import (
    check_class_axis,
    check_floats,
    check_integer,
    check_same_device,
    check_tensor,
    class_axis,
    computable,
)
from fastcal.ops._fused import is_readable
from fastcal.reference import nll, not_probabilities

_NO_CLASS = 2**62  # It stands for a float label that is not whole.


def move_classes_last(
    name: str, scores: Tensor, labels: Tensor | None, class_dim: int | None
) -> Tensor:
    """A view of the scores with the class axis at the end."""
    check_floats(name, scores)
    if scores.ndim > 2 or (scores.ndim == 2 and class_dim is not None):
        axis = class_axis(name, scores.shape, getattr(labels, "shape", None), class_dim)
        scores = scores.movedim(axis, -1)
    check_class_axis(name, scores)
    return scores


def classes_last(name: str, scores: Tensor, labels: Tensor | None, class_dim: int | None) -> Tensor:
    """Does as ``move_classes_last``, and converts to float32 or float64."""
    return computable(move_classes_last(name, scores, labels, class_dim))[0]


def check_probabilities(name: str, probs: Tensor, advice: str, counted: Tensor | bool) -> None:
    """Raise for a counted, finite row [..., C] that is no distribution. It reads the values."""
    bad = not_probabilities(probs) & probs.isfinite().all(-1) & counted
    if bad.any():
        row = int(bad.flatten().nonzero()[0])
        values = probs.detach().reshape(-1, probs.shape[-1])[row]
        raise ValueError(
            f"{name} must hold probabilities, but row {row} has the least value {values.min():.4g} "
            f"and the sum {values.sum():.4g}; {advice}"
        )


def class_indices(
    labels: Tensor, scores_name: str, scores: Tensor, classes: int, ignore_index: int
) -> Tensor:
    """Raises for a label that is no class, where values can be read. Elsewhere ops give NaN."""
    check_tensor("labels", labels)
    check_integer("ignore_index", ignore_index)
    if labels.shape != scores.shape[:-1]:
        raise ValueError(
            f"labels must have shape {tuple(scores.shape[:-1])}, one for each row of "
            f"{scores_name} {tuple(scores.shape)}, got {tuple(labels.shape)}"
        )
    check_same_device("labels", labels, scores_name, scores)
    if labels.is_complex():
        raise TypeError(f"labels must be integers, booleans or whole floats, got {labels.dtype}")
    indices = labels if labels.dtype == torch.int64 else labels.long()
    if labels.is_floating_point():
        indices = torch.where(indices == labels, indices, _NO_CLASS)
    if is_readable(indices) and indices.numel():
        lowest, highest = torch.aminmax(indices)
        if lowest.item() < 0 or highest.item() >= classes:
            _reject_unknown(labels.flatten(), indices.flatten(), classes, ignore_index)
    return indices


def checked_nll(log_probs: Tensor, labels: Tensor, reduction: str, ignore_index: int) -> Tensor:
    """Return the NLL of labels from :func:`class_indices`, by torch's kernel if it is safe."""
    if log_probs.ndim == 2 and is_readable(labels):  # Unread labels could make that kernel abort.
        return F.nll_loss(log_probs, labels, ignore_index=ignore_index, reduction=reduction)
    return nll(log_probs, labels, reduction, ignore_index)


def _reject_unknown(labels: Tensor, indices: Tensor, classes: int, ignore_index: int) -> None:
    unknown = (((indices < 0) | (indices >= classes)) & (indices != ignore_index)).nonzero()
    if len(unknown):
        row = int(unknown[0])
        raise ValueError(
            f"labels must be whole numbers from 0 to {classes - 1}, or ignore_index "
            f"({ignore_index}), got {labels[row].item()} in row {row}"
        )
