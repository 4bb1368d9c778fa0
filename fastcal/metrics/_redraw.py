"""The null distribution of kernel statistics, by drawing new labels from the forecasts."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from fastcal._core import Array, LateProgress
from fastcal.metrics._kernel_problem import KernelProblem, is_line
from fastcal.metrics._predictions import Predictions
from fastcal.ops import agreement_sums, detailed_sums, kernel_sums

_LABELS_AT_ONCE = 2**22


def redraw_work(predictions: Predictions, level: str, draws: int) -> float:
    """In the unit of ``max_work``, by the times that these steps take beside a pair sum's."""
    rows, classes = len(predictions), predictions.classes
    if is_line(predictions, level):
        return 500 * rows * draws * (classes if level == "marginal" and classes > 2 else 1)
    return rows * rows / 2 * (4 * classes + draws / 2)


def _class_edges(predictions: Predictions) -> Tensor:
    """[N, C - 1] places that cut [0, 1] into each row's probabilities."""
    probs = np.maximum(predictions.probs(), 0, order="C")
    if predictions.classes > 2:
        # A row that was rounded has lost its small entries, and its top one is still right.
        top = np.arange(len(probs)), predictions.predicted
        confidence, probs[top] = probs[top].clip(max=1), 0
        rest = probs.sum(1)
        probs *= ((1 - confidence) / np.where(rest > 0, rest, 1))[:, None]
        probs[top] = confidence
    cumulative = torch.from_numpy(probs).cumsum_(1)
    return cumulative[:, :-1] / cumulative[:, -1:]


def _label_draws(
    predictions: Predictions, whole_rows: int, draws: int, random: np.random.Generator
) -> Iterator[Tensor]:
    """Columns of labels [N, R]: the real ones, and then ``draws`` from the forecasts.

    Past ``whole_rows`` only the top label matters, and -1 stands for any other.
    """
    edges, others = _class_edges(predictions.take(slice(whole_rows))), slice(whole_rows, None)
    predicted = predictions.predicted[others, None].astype(np.int32)
    confidence = predictions.confidence()[others, None]
    step = max(_LABELS_AT_ONCE // len(predictions), 1)
    for start in range(0, draws + 1, step):
        uniform = random.random((len(predictions), min(step, draws + 1 - start)))
        whole = torch.searchsorted(
            edges, torch.from_numpy(uniform[:whole_rows]), right=True, out_int32=True
        )
        labels = np.concatenate(
            [whole.numpy(), np.where(uniform[others] < confidence, predicted, -1)]
        )
        if start == 0:
            labels[:, 0] = predictions.labels
        yield torch.from_numpy(labels)


def _line_statistic(problem: KernelProblem) -> Callable[[Tensor], Tensor]:
    lines, orders = problem.points[..., 0].sort()  # once, rather than in every draw's sum
    events = torch.from_numpy(np.array(problem.events, np.int32)).expand_as(lines).gather(1, orders)

    def statistic(labels: Tensor) -> Tensor:
        total = lines.new_zeros(labels.shape[1])
        for line, order, event, bandwidth in zip(
            lines, orders, events, problem.bandwidths, strict=True
        ):
            outcomes = (labels[order] == event[:, None]).T.contiguous()
            residuals = outcomes.double().sub_(line)[..., None]
            total += kernel_sums(
                line[:, None].expand_as(residuals), residuals, problem.kernel, bandwidth
            )
        return total

    return statistic


def _canonical_statistic(problem: KernelProblem) -> Callable[[Tensor], Tensor]:
    """<r_i, r_j> = 1[y_i = y_j] - p_j[y_i] - p_i[y_j] + <p_i, p_j>, whose last term is constant."""
    bandwidth = float(problem.bandwidths[0])
    # The real labels get the same arithmetic as the drawn ones, so rounding cannot bias the test.
    points = problem.points.float() if bandwidth > 1e-3 else problem.points
    smoothed = detailed_sums(points, points, problem.kernel, problem.bandwidths).smoothed[0].cpu()
    rows = points[0].cpu()

    def statistic(labels: Tensor) -> Tensor:
        # A running sum adds in one order, however many columns there are.
        expected = smoothed.gather(1, labels.long()).cumsum_(0)[-1]
        return agreement_sums(rows, labels, problem.kernel, bandwidth) - 2 * expected

    return statistic


def redrawn_statistics(
    predictions: Predictions,
    problems: dict[str, KernelProblem],
    draws: int,
    random: np.random.Generator,
) -> Array:
    """[levels, 1 + draws], each level's up to scale and shift. The real labels' come first.

    A canonical problem may hold only the first rows.
    """
    statistics = [
        (_canonical_statistic if problem.events is None else _line_statistic)(problem)
        for problem in problems.values()
    ]
    whole_rows = max(
        0 if level == "top_label" and predictions.classes > 2 else len(problem.weights)
        for level, problem in problems.items()
    )
    found: list[list[Tensor]] = [[] for _ in problems]
    waiting: list[list[Tensor]] = [[] for _ in problems]
    done = 0
    with LateProgress("redrawing labels") as progress:
        for labels in _label_draws(predictions, whole_rows, draws, random):
            done += labels.shape[1]
            for index, problem in enumerate(problems.values()):
                # A level with few rows saves up its draws, since each call computes its kernels.
                waiting[index].append(labels[: len(problem.weights)].clone())
                if done > draws or 2 * sum(map(torch.numel, waiting[index])) > _LABELS_AT_ONCE:
                    found[index].append(statistics[index](torch.cat(waiting[index], 1)))
                    waiting[index].clear()
            progress(done / (draws + 1))
    return torch.stack([torch.cat(parts) for parts in found]).numpy()
