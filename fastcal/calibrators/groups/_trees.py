"""Boosted trees as plain arrays, and the torch code that applies them without LightGBM.

The trees correct entries: pairs of a row and one of its likeliest classes. An entry's inputs are
the row's features, the class's log-odds and the class. Classes can thus share trees, so "this site
is overconfident" is learnt once for all of them.
"""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fastcal._core import Array, check_floats, check_tensor
from fastcal.calibrators.base import KeepsPrecision, Map, widest_float

MOST_ENTRIES = 10  # for each row
_MOST_ODDS = 30.0  # Past these log-odds, float64 has few digits of 1 - p left.
_LARGEST = 1e38


def entries(logs: Tensor, features: Tensor) -> Tensor:
    """From log-probabilities [N, C] and features [N, D], return the trees' inputs [N, K, D + 2]."""
    if logs.shape[1] == 2:
        odds = logs[:, 1:] - logs[:, :1]
        classes = torch.ones_like(odds)
    else:
        order = logs.argsort(dim=1, descending=True, stable=True)[:, :MOST_ENTRIES]
        likeliest = logs.gather(1, order).clamp(max=0)
        odds, classes = likeliest - (-likeliest.expm1()).log(), order.to(logs.dtype)
    own = torch.stack([odds.clamp(-_MOST_ODDS, _MOST_ODDS), classes], 2)
    # LightGBM stands in 1e300 for infinity, so larger values would be on the wrong side of that.
    features = features.clamp(-_LARGEST, _LARGEST)
    return torch.cat([features[:, None].expand(-1, own.shape[1], -1), own], 2)


def shifted(logs: Tensor, inputs: Tensor, shifts: Tensor) -> Tensor:
    """Add shifts [N, K] to the entries' log-odds. The logits that result are not normalised."""
    odds, classes = inputs[..., -2], inputs[..., -1].long()
    if logs.shape[1] > 2:
        shifts = F.logsigmoid(odds + shifts) - F.logsigmoid(odds)
    return logs.scatter_add(1, classes, shifts)


def as_arrays(shared: Any, own: dict[int, Any], has_nan: Array) -> dict[str, Any]:
    """Flatten LightGBM's boosters. ``has_nan`` says which inputs held NaN in the fit.

    Row c of ``roots`` has the trees of class c, and the last row serves all later classes. It is a
    vector if all trees are shared. A node's three branches are for left, right and NaN, and those
    of a leaf lead back to it.
    """
    nodes: list[tuple[int, float, list[int], list[int], float]] = []

    def leaf(value: float) -> int:
        nodes.append((0, -np.inf, [], [len(nodes)] * 3, value))
        return len(nodes) - 1

    def add(node: dict[str, Any]) -> tuple[int, int, int]:
        """Return the index of a subtree's root, its number of rows and its depth."""
        if "leaf_value" in node:
            return leaf(node["leaf_value"]), max(node.get("leaf_count", 1), 1), 0
        sides, sizes, depths = zip(add(node["left_child"]), add(node["right_child"]), strict=True)
        mean = float(np.average([nodes[side][-1] for side in sides], weights=sizes))
        column, threshold, categories = node["split_feature"], node["threshold"], []
        if node["decision_type"] == "==":
            threshold, categories = -np.inf, [*map(int, str(threshold).split("||"))]
        # Where the fit saw no NaN, a row that has one stops here, with the mean of the leaves.
        saw_nan = has_nan[column] and (categories or node["missing_type"] == "NaN")
        unknown = sides[bool(categories) or not node["default_left"]] if saw_nan else leaf(mean)
        nodes.append((column, threshold, categories, [*sides, unknown], mean))
        return len(nodes) - 1, sum(sizes), 1 + max(depths)

    found = {
        label: [add(tree["tree_structure"]) for tree in booster.dump_model()["tree_info"]]
        for label, booster in {-1: shared, **own}.items()
    }
    depth = max(tree[2] for trees in found.values() for tree in trees)
    common = [tree[0] for tree in found.pop(-1)]
    shape = max(found, default=-1) + 2, len(common) + max(map(len, found.values()), default=0)
    roots = np.full(shape, leaf(0.0), np.int64)
    roots[:, : len(common)] = common
    for label, trees in found.items():
        roots[label, len(common) : len(common) + len(trees)] = [tree[0] for tree in trees]
    columns, thresholds, categories, branches, values = zip(*nodes, strict=True)
    members = np.zeros((len(nodes), max(max(x, default=-1) for x in categories) + 2), bool)
    for row, codes in zip(members, categories, strict=True):
        row[codes] = True
    return {
        "roots": roots if found else roots[0],
        "depth": depth,
        "columns": np.array(columns, np.int64),
        "thresholds": np.array(thresholds, np.float64),
        "members": members,
        "branches": np.array(branches, np.int64),
        "values": np.array(values, np.float64),
    }


def split_columns(trees: dict[str, Any]) -> Array:
    """Return the input that each split reads."""
    return trees["columns"][trees["branches"][:, 0] != np.arange(len(trees["branches"]))]


def _round(
    given: tuple[Tensor, Tensor],
    roots: Tensor,
    depth: int,
    columns: Tensor,
    thresholds: Tensor,
    members: Tensor,
    branches: Tensor,
    values: Tensor,
    scale: Tensor,
) -> Tensor:
    inputs = entries(*given)
    flat = inputs.flatten(0, 1)
    roots = torch.atleast_2d(roots)
    nodes = roots[flat[:, -1].long().clamp(max=roots.shape[0] - 1)]
    for _ in range(depth):
        found = flat.gather(1, columns[nodes])
        codes = found.nan_to_num().clamp(0, members.shape[1] - 1).long()
        goes_left = (found <= thresholds[nodes]) | members[nodes, codes]
        nodes = branches[nodes, (~goes_left).long().masked_fill(found.isnan(), 2)]
    shifts = values[nodes].sum(1).view(inputs.shape[:2])
    return (scale * shifted(given[0], inputs, shifts)).log_softmax(1)


class Corrections(KeepsPrecision):
    """The rounds of trees, which read log-probabilities [N, C] and encoded features [N, D]."""

    def __init__(self, rounds: list[dict[str, Any]]) -> None:
        super().__init__()
        self.rounds = nn.ModuleList(Map(_round, **trees) for trees in rounds)

    def forward(self, logs: Tensor, features: Tensor, log: bool, dtype: torch.dtype) -> Tensor:
        is_masked = logs == -math.inf
        for trees in self.rounds:
            logs = trees((logs, features))
        # As in every calibrator, only a masked class gets a probability of 0.
        if log:
            floor = math.log(torch.finfo(torch.float64).tiny)
            return logs.clamp(min=floor).masked_fill(is_masked, -math.inf).to(dtype)
        return logs.exp().clamp(min=torch.finfo(dtype).tiny).masked_fill(is_masked, 0).to(dtype)


class Corrected(nn.Module):
    """Scores and encoded features [..., D] to calibrated probabilities or their logarithms."""

    def __init__(
        self, base: nn.Module, corrections: Corrections, class_dim: int, width: int, log: bool
    ) -> None:
        super().__init__()
        self.base, self.corrections = base, corrections
        self.class_dim, self.width, self.log = class_dim, width, log

    def forward(self, scores: Tensor, features: Tensor) -> Tensor:
        check_floats("scores", scores)
        check_tensor("features", features)
        wide, axis = widest_float(scores.device), self.class_dim if scores.ndim > 1 else -1
        logs = self.base(scores.to(wide)).movedim(axis, -1)
        if features.shape != (wanted := (*logs.shape[:-1], self.width)):
            raise ValueError(f"features must have shape {wanted}, got {tuple(features.shape)}")
        table = features.to(wide).reshape(-1, self.width)
        dtype = torch.promote_types(scores.dtype, torch.float32)
        found = self.corrections(logs.reshape(-1, logs.shape[-1]), table, self.log, dtype)
        return found.reshape(logs.shape).movedim(-1, axis)
