"""The Brenier table, and every calibrator on real networks' outputs."""

from pathlib import Path

import pandas as pd
from scipy.stats import mannwhitneyu

from studies.brenier import EXTRAS
from studies.summaries.pages import by_dataset, markdown, published, spread, write_page

MODELS = {"mlp": "MLP", "svm": "Linear SVM"}


def leaders(errors: pd.DataFrame) -> list[str]:
    """The talk's rule on [trials, methods]: the best two, and those no test tells from one."""
    best = errors.mean().nsmallest(2).index
    return [
        method
        for method in errors
        if not all(mannwhitneyu(errors[method], errors[other]).pvalue < 0.05 for other in best)
    ]


def _error_table(rows: pd.DataFrame, paper: pd.DataFrame) -> pd.DataFrame:
    table = by_dataset(rows, spread(rows, "simplex_ece"), rows.method.unique())
    for dataset, trials in rows[~rows.method.isin(EXTRAS)].groupby("dataset"):
        for method in leaders(trials.pivot_table("simplex_ece", "split", "method")):
            table.loc[method, dataset] = f"**{table.loc[method, dataset]}**"
        for method in paper if dataset in paper.index else ():
            table.loc[method, dataset] += f" ({paper.loc[dataset, method]:.3f})"
    return table


def brenier(name: str, title: str, rows: pd.DataFrame, out: Path) -> None:
    sections = [
        "The error is `simplex_ece`, with the published figure in brackets. Bold marks the best "
        "two of the talk's eleven, and those that the Mann-Whitney test at 5% does not tell from "
        "one of them."
    ]
    for model, trials in rows.groupby("model"):
        paper = published("brenier").set_index(["model", "dataset"]).loc[model]
        methods = trials.method.unique()
        means = trials.groupby("method", sort=False)
        overview = pd.DataFrame(
            {
                "Error, published": paper.mean(),
                "Error": means.simplex_ece.mean(),
                "brier": means.brier.mean(),
                "accuracy": (100 * means.accuracy.mean()).map("{:.1f}".format),
                "Fit, CPU ms": (1000 * means.fit_seconds.mean()).map("{:.0f}".format),
            }
        ).loc[methods]
        sections += [
            f"## {MODELS[model]}",
            "Means over the data sets:",
            markdown(overview.rename_axis("method")),
            "### Error",
            markdown(_error_table(trials, paper)),
            "### Brier",
            markdown(by_dataset(trials, spread(trials, "brier"), methods)),
            "### Accuracy, %",
            markdown(by_dataset(trials, spread(trials, "accuracy"), methods)),
        ]
    write_page(out, name, title, sections)


def predictions(name: str, title: str, rows: pd.DataFrame, out: Path) -> None:
    scored = rows.dropna(subset="brier")
    means = scored.groupby(["method", "dataset"])[
        ["brier", "nll", "accuracy", "fit_seconds"]
    ].mean()
    ratios = (means / means.loc["temperature"]).groupby("method")
    lost = (100 * (means - means.loc["identity"]).accuracy).groupby("method")
    overview = pd.DataFrame(
        {
            "Files": ratios.size(),
            "Brier, mean": ratios.brier.mean(),
            "Brier, median": ratios.brier.median(),
            "Brier, worst": ratios.brier.max(),
            "NLL, median": ratios.nll.median(),
            "NLL, worst": ratios.nll.max(),
            "Worst change in accuracy, points": lost.min().map("{:+.1f}".format),
            "Median fit, CPU s": means.fit_seconds.groupby("method").median(),
        }
    ).sort_values("Brier, mean")
    sections = ["Brier and NLL over those of temperature scaling:", markdown(overview)]
    headings = {"brier": "Brier", "nll": "NLL", "ece": "ECE", "accuracy": "Accuracy, %"}
    for metric, heading in headings.items():
        table = by_dataset(rows, spread(scored, metric), overview.index).fillna("refused")
        sections += [f"## {heading}", markdown(table)]
    write_page(out, name, title, sections)
