"""Scores a model on held-out rows, by the rule that it will predict with."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fastcal.metrics import width_bins
from fastcal.nn import CANDIDATE_ANCHORS, Classifier
from fastcal.objectives import is_anchored
from fastcal.ops import class_indices
from fastcal.reference import nll
from fastcal.training._loaders import Batch, check_rows, to_device
from fastcal.training._ranks import Ranks

_MOST_PROBABILITIES = 2**20  # So many are held at once, unless a single anchor has more.
_BINS = 15  # This is the default of fastcal.metrics.ece.
_SCORES = 4  # The sums of rows, NLL, right answers and Brier come before the bins.


def _sums(log_probs: Tensor, labels: Tensor, ignore_index: int) -> NDArray[np.float64]:
    """For each of K anchors, sums over rows: the scores, then each bin's outcome less forecast.

    ``log_probs`` is [..., K, C], or [..., C] for the head as it stands, which counts as K = 1.
    """
    labels = labels.reshape(-1, 1)
    log_probs = log_probs.reshape(len(labels), -1, log_probs.shape[-1])
    _, anchors, classes = log_probs.shape
    probs, top = log_probs.exp(), log_probs.max(-1)
    columns = [
        nll(log_probs, labels.expand(-1, anchors), "none", ignore_index),
        top.indices == labels,
        torch.linalg.vector_norm(probs, dim=-1),
        probs[..., 1] if classes == 2 else top.values.exp(),
    ]
    # The rest is [N, K], and NumPy has the smaller cost per call.
    truth = labels.cpu().numpy()
    counted = truth[:, 0] != ignore_index
    losses, hits, norms, forecasts = torch.stack(columns).cpu().double().numpy()[:, counted]
    brier = np.maximum(norms**2 - 2 * np.exp(-losses) + 1, 0)
    gaps = (truth[counted] if classes == 2 else hits) - forecasts
    cells = width_bins(np.fmax(forecasts, 0), _BINS) + _BINS * np.arange(anchors)  # NaN has no bin
    bins = np.bincount(cells.ravel(), gaps.ravel(), anchors * _BINS).reshape(anchors, _BINS)
    rows = np.full(anchors, len(losses))
    return np.column_stack([rows, losses.sum(0), hits.sum(0), brier.sum(0), bins])


def _batch_sums(
    model: Classifier, batch: Batch, device: torch.device, selecting: bool
) -> NDArray[np.float64]:
    classes, ignore_index = model.head.num_classes, model.objective.ignore_index
    features = model.backbone(to_device(batch.inputs, device))
    labels = class_indices(batch.labels.to(device), "features", features, classes, ignore_index)
    at_once = max(_MOST_PROBABILITIES // (labels.numel() * classes), 1)
    groups = features.new_tensor(CANDIDATE_ANCHORS).split(at_once) if selecting else [None]
    log_probs = (model.log_probs_from(features, anchors) for anchors in groups)
    return np.vstack([_sums(part, labels, ignore_index) for part in log_probs])


@torch.no_grad()
def validate(
    model: Classifier,
    batches: Iterable[Batch],
    select_anchor: bool,
    device: torch.device,
    ranks: Ranks,
) -> dict[str, float]:
    """Scores over all ranks. With ``select_anchor``, an anchored head moves to its best anchor."""
    model.eval()
    head = model.head
    selecting = select_anchor and is_anchored(head) and head.anchor != "mean"
    totals = np.zeros((len(CANDIDATE_ANCHORS) if selecting else 1, _SCORES + _BINS))
    with ranks.failing_together():
        for batch in batches:
            if batch.rows:
                totals += _batch_sums(model, batch, device, selecting)
    totals = ranks.sum(totals)
    check_rows("val_loader", totals[0, 0])
    best = int(totals[:, 1].argmin())  # A NaN wins, and so is reported.
    _, loss, accuracy, brier, *gaps = (totals[best] / totals[best, 0]).tolist()
    ece = sum(map(abs, gaps))
    scores = {"val_nll": loss, "val_accuracy": accuracy, "val_ece": ece, "val_brier": brier}
    if selecting:
        scores["anchor"] = CANDIDATE_ANCHORS[best]
        head.set_anchor(scores["anchor"])
    return scores
