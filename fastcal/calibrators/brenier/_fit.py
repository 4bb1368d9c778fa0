"""The fit that the Brenier calibrator and regressor share: limits, and the number of cells."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from fastcal._core import (
    Array,
    LateProgress,
    Seed,
    check_choice,
    check_integer,
    generator,
    row_slices,
)
from fastcal.calibrators.brenier._cells import cell_values, fit_cells
from fastcal.calibrators.brenier._line import fit_line, step_values
from fastcal.calibrators.brenier._rows import Rows, sorted_table, split_table, squared_error

Cells: TypeAlias = int | str | Sequence[int]
MAX_CELLS = 1024
MAX_PAIRS = 2**27  # So many pairs of a distinct row and a cell take 1 GiB of costs.
_FOLDS = 3
_CV_FACTORS = (1 / 2, 1, 2, 4)


@dataclasses.dataclass(frozen=True)
class Fit:
    support: Array  # [k, D]
    objective: float
    arrays: dict[str, Any]  # These are the arguments of `values_at`.
    cv_errors: Array | None  # [candidates, 2]: a number of cells, and its held-out squared error


def values_at(points: Tensor, **arrays: Tensor) -> Tensor:
    return (step_values if "borders" in arrays else cell_values)(points, **arrays)


def predict(points: Array, arrays: dict[str, Any]) -> Array:
    tensors = {name: torch.tensor(array, device="cpu") for name, array in arrays.items()}
    values = np.empty(points.shape)
    for part in row_slices(len(points), max(points.shape[1], len(arrays.get("duals", ())))):
        values[part] = values_at(torch.tensor(points[part], device="cpu"), **tensors).numpy()
    return values


def frame_of(raw: Tensor) -> dict[str, Array]:
    """Returns the origin and unit for ``in_frame``. Neither changes which plan is optimal."""
    origin = torch.zeros_like(raw[0]).clamp(raw.amin(0), raw.amax(0))
    exponent = np.frexp(float((raw - origin).abs().max()))[1]
    return {"origin": origin.numpy(), "unit": np.ldexp([0.5], exponent)}


def rounded(points: Tensor) -> Tensor:
    """Rounds to 24 bits and steps of 2^-36, which merges rows the solver cannot tell apart."""
    return ((points * 2**36).round() / 2**36).float().to(points.dtype)


def in_frame(raw: Tensor, origin: Tensor, unit: Tensor) -> Tensor:
    """Shifts, scales and rounds points, so that the fit cannot depend on their last bits."""
    moved = raw - origin
    moved = moved.masked_fill(moved.abs() < 2**-48 * origin.abs(), 0)
    return rounded((moved / unit).clamp(-1e27, 1e27))


def _most_cells(rows: Rows) -> int:
    return min(MAX_CELLS, MAX_PAIRS // len(rows))


def _default_cells(rows: Rows, total: float) -> int:
    width = rows.points.shape[1]
    if width == 1:
        return len(rows)
    # Whole cells for each class, since those of equal mass fit balanced classes only so.
    each = max(round((total / width) ** (1 / 3)), 1)
    affordable = max(min(_most_cells(rows), 512) // width, 1)
    return min(width * min(each, affordable), max(int(total), 1))


def _given_counts(n_cells: Cells) -> list[int]:
    """Returns the numbers of cells to try, or none if they are to be chosen from the rows."""
    if isinstance(n_cells, str):
        check_choice("n_cells", n_cells, ["auto", "cv"])
        return []
    is_many = isinstance(n_cells, Sequence) or np.ndim(n_cells) == 1
    given: Any = n_cells if is_many else [n_cells]
    if not len(given):
        raise ValueError("n_cells must hold at least one candidate, got none")
    return sorted({check_integer("n_cells", count, 1) for count in given})


def _chosen_counts(rows: Rows, total: float, validates: bool) -> list[int]:
    default = _default_cells(rows, total)
    if not validates:
        return [default]
    if rows.points.shape[1] == 1:
        return [*(2**power for power in range(2, 8) if 2**power < default), default]
    scaled = {int(factor * default) for factor in _CV_FACTORS}
    return sorted({default} | {k for k in scaled if 1 <= k <= min(_most_cells(rows), total)})


def _check_limit(cells: int, most: int, rows: int) -> None:
    if cells > most:
        raise ValueError(
            f"Brenier isotonic regression takes at most {MAX_CELLS:,} cells and {MAX_PAIRS:,} "
            f"distinct rows times cells, got {cells:,} cells for {rows:,} rows. Lower n_cells, "
            "fit on a sample of the rows, or calibrate with method='temperature'."
        )


def fit(
    points: Array,
    targets: Array,
    weights: Array,
    *,
    n_cells: Cells,
    n_init: int | str,
    random_state: Seed,
) -> Fit:
    """Fits ``targets`` [N, D] on ``points`` [N, D], whose ``weights`` are counts above 0."""
    if isinstance(n_init, str):
        check_choice("n_init", n_init, ["auto"])
    starts = None if isinstance(n_init, str) else check_integer("n_init", n_init, 1)
    random = generator(random_state)
    # Every fit takes this seed, so that the winner equals a plain fit.
    seed = random.integers(2**62)
    counts, total, width = _given_counts(n_cells), float(weights.sum()), points.shape[1]
    # Before the rows are copied and sorted. The default is at least one cell for each column.
    least = counts[-1] if counts else int(min(width, total))
    _check_limit(least, MAX_PAIRS if width == 1 else MAX_CELLS, len(points))
    table = sorted_table(points, targets, weights)
    rows = Rows.merge(table)
    counts = counts or _chosen_counts(rows, total, n_cells == "cv")
    if width > 1:
        _check_limit(counts[-1], _most_cells(rows), len(rows))
    folds = _FOLDS if len(counts) > 1 and len(table) >= _FOLDS else 0
    done, work = 0, folds * sum(counts) + counts[-1]

    def fit_one(rows: Rows, cells: int, progress: Callable[[float], None]) -> Fit:
        nonlocal done
        if rows.points.shape[1] == 1:
            return Fit(*fit_line(rows, cells), None)

        def report(share: float) -> None:
            progress((done + share * cells) / work)

        found = Fit(*fit_cells(rows, cells, starts, np.random.default_rng(seed), report), None)
        done += cells
        return found

    errors = np.zeros(len(counts))
    with LateProgress("Brenier cells") as progress:
        for fold in range(folds):
            is_held = np.arange(len(table)) % folds == fold
            train, (new, truth, masses) = Rows.merge(table[~is_held]), split_table(table[is_held])
            for index, cells in enumerate(counts):
                guesses = predict(new, fit_one(train, cells, progress).arrays)
                errors[index] += squared_error(truth, guesses, masses) * masses.sum()
        best = fit_one(rows, counts[errors.argmin()], progress)
    tried = np.stack([counts, errors / table[:, -1].sum()], 1) if folds else None
    return dataclasses.replace(best, cv_errors=tried)
