"""Markdown tables, and the page that holds them."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

HEADINGS = {
    "accuracy": "Accuracy, %",
    "auc": "AUC",
    "ap": "AP",
    "ece": "ECE",
    "group_x_ece": "GroupX ECE",
    "group_y_ece": "GroupY ECE",
    "classwise_ece": "Classwise ECE",
    "plugin_kce": "Plug-in KCE",
    "kce": "KCE",
    "nll": "NLL",
    "floored_nll": "Floored NLL",
    "brier": "Brier",
}


def published(name: str) -> pd.DataFrame:
    """Figures from Sheng and Henao's tables 5 and 7 to 10, or from the table of Bao's talk."""
    return pd.read_csv(Path(__file__).with_name(f"published_{name}.csv"))


def markdown(table: pd.DataFrame, digits: int = 3) -> str:
    def cell(value: object) -> str:
        if pd.isna(value):
            return ""
        text = f"{value:.{digits}f}" if isinstance(value, float) else str(value)
        return text.replace("|", "\\|")

    names = [str(name or "").capitalize() for name in table.index.names]
    lines = [
        [*names, *(HEADINGS.get(column, column) for column in table.columns)],
        ["---"] * len(names) + ["--:"] * len(table.columns),
        *table.reset_index().itertuples(index=False),
    ]
    return "\n".join("| " + " | ".join(map(cell, line)) + " |" for line in lines)


def spread(rows: pd.DataFrame, metric: str, by: Sequence[str] = ("method", "dataset")) -> pd.Series:
    """The mean ± the standard deviation over splits, as text."""
    scale, digits = (100, 1) if metric == "accuracy" else (1, 3)

    def text(values: pd.Series) -> str:
        mean = f"{scale * values.mean():.{digits}f}"
        return mean if len(values) == 1 else f"{mean} ± {scale * values.std():.{digits}f}"

    return rows.dropna(subset=metric).groupby(list(by), sort=False)[metric].agg(text)


def by_dataset(rows: pd.DataFrame, values: pd.Series, methods: Sequence[str]) -> pd.DataFrame:
    """Values indexed by method and data set, with the data sets in the order of ``rows``."""
    table = values.unstack().reindex(index=methods, columns=rows.dataset.unique())
    return table.rename_axis("method")


def write_page(out: Path, name: str, title: str, sections: Sequence[str]) -> None:
    source = (
        f"`python benchmarks/studies {name} --data DATA --out docs/results` writes this page. "
        "[Results](../results.md) has the protocol, the method names and the findings."
    )
    text = "\n\n".join([f"# {title}", source, *sections])
    (out / f"{name}.md").write_text(text + "\n", encoding="utf-8")


def write_means(out: Path, name: str, rows: pd.DataFrame, metrics: Sequence[str]) -> None:
    table = rows.groupby(["dataset", "method"], sort=False)[list(metrics)].agg(["mean", "std"])
    table.columns = [metric if kind == "mean" else f"{metric}_sd" for metric, kind in table.columns]
    table.to_csv(out / f"{name}.csv", float_format="%.4f")
