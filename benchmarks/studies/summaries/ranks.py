"""Friedman ranks and Nemenyi's critical difference."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import scikit_posthocs
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from studies.scores import HIGHER_IS_BETTER
from studies.summaries.pages import HEADINGS


def ranks(
    rows: pd.DataFrame,
    methods: Sequence[str],
    metrics: Sequence[str],
    blocks: Sequence[str] = ("dataset", "split"),
) -> pd.DataFrame:
    """[blocks, methods]: the rank within each block, averaged over ``metrics``. The best is 1."""
    tables = (
        rows.pivot_table(metric, list(blocks), "method")[list(methods)]
        .round(9)  # so that rounding breaks no tie, as between a model's AUC and its scaled one's
        .rank(axis=1, ascending=metric not in HIGHER_IS_BETTER)
        for metric in metrics
    )
    return sum(tables) / len(metrics)


def critical_difference(methods: int, blocks: int) -> float:
    """At the 5% level."""
    quantile = stats.studentized_range.ppf(0.95, methods, float("inf"))
    return float(quantile * (methods * (methods + 1) / (12 * blocks)) ** 0.5)


def _draw(axes: Axes, title: str, mean_ranks: pd.DataFrame) -> None:
    table = mean_ranks.rank(axis=1).reset_index(drop=True)
    p = stats.friedmanchisquare(*table.to_numpy().T).pvalue
    scikit_posthocs.critical_difference_diagram(
        table.mean(),
        scikit_posthocs.posthoc_nemenyi_friedman(table),
        ax=axes,
        label_fmt_left="{label} ({rank:.1f}) ",
        label_fmt_right=" ({rank:.1f}) {label}",
        label_props={"fontsize": 8},
        color_palette=dict.fromkeys(table.columns, "#35618f"),
        crossbar_props={"color": "black", "linewidth": 1.5},
    )
    difference = critical_difference(len(table.columns), len(table))
    axes.set_title(f"{title}: Friedman p = {p:.1g}, critical difference {difference:.2f}", size=10)


def draw_diagrams(
    path: Path, rows: pd.DataFrame, groups: Sequence[Sequence[str]], overall: Sequence[str]
) -> None:
    """A column for each group of methods. Those that a bar joins do not differ significantly."""
    panels = {"The paper's metrics": overall} | {HEADINGS[key]: [key] for key in ("ece", "nll")}
    size = 7 * len(groups), len(panels) * (1 + 0.12 * len(groups[0]))
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(len(panels), len(groups), squeeze=False)
    for row, (title, metrics) in zip(grid, panels.items(), strict=True):
        for axes, methods in zip(row, groups, strict=True):
            _draw(axes, title, ranks(rows, methods, metrics))
    figure.savefig(path, dpi=90)
