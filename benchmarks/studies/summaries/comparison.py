"""The ALD paper's comparisons of methods, on tables and on images and text."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from studies.scores import ALL, HIGHER_IS_BETTER, NINE, SEVEN
from studies.summaries.pages import by_dataset, markdown, published, spread, write_means, write_page
from studies.summaries.ranks import draw_diagrams, ranks

TABLES = {
    5: "Seven heads",
    7: "NLL, full gradient and detached",
    8: "Twelve methods",
    9: "Eight further baselines",
    10: "The Gumbel head",
}
RULES = ("mean", "best")  # the authors' and fastcal's
_ANCHORED = ("icald", "icsoftmax", "icald_full_gradient", "softmax+adapter", "ald+adapter")
_HOW_RANKED = (
    "As in the paper's tables, methods are ranked by their mean on each data set, and the "
    "ranks are averaged over its metrics and the data sets. The columns ECE and NLL rank by "
    "that metric alone. The diagrams take each split as a block, as the paper's do; bars join "
    "methods that Nemenyi's test does not separate at 5%. Splits share rows, so that test "
    "finds differences too readily."
)


def _under(methods: Sequence[str], rules: Sequence[str]) -> list[str]:
    names = (f"{name}@{rule}" if name in _ANCHORED else name for name in methods for rule in rules)
    return list(dict.fromkeys(names))


def _paper(rows: pd.DataFrame) -> pd.DataFrame:
    paper = published("ald")
    return paper[paper.dataset.isin(rows.dataset)]


def _beside_published(rows: pd.DataFrame, metric: str, methods: Sequence[str]) -> pd.DataFrame:
    digits, ours = 1 if metric == "accuracy" else 3, spread(rows, metric)
    for row in _paper(rows).drop_duplicates(["dataset", "method"]).to_dict("records"):
        key = _under([row["method"]], ["mean"])[0], row["dataset"]
        if key in ours.index:
            ours[key] += f" ({row[metric]:.{digits}f} ± {row[metric + '_sd']:.{digits}f})"
    return by_dataset(rows, ours, methods)


def _every_metric(rows: pd.DataFrame) -> pd.DataFrame:
    metrics = [metric for metric in ALL if metric in rows]
    # Where two of the paper's tables give a figure, the first counts.
    paper = _paper(rows).groupby(["method", "dataset"]).first().groupby("method").mean()
    paper = paper.rename(index=lambda method: _under([method], ["mean"])[0])
    table = rows.groupby("method")[metrics].mean()
    for metric in metrics:
        scale, text = (100, "{:.2f}") if metric in HIGHER_IS_BETTER else (1, "{:.3f}")
        theirs = paper.reindex(index=table.index, columns=metrics)[metric].dropna()
        brackets = theirs.map(f" ({text})".format).astype(str).reindex(table.index, fill_value="")
        table[metric] = (scale * table[metric]).map(text.format) + brackets
    return table.rename(columns={"auc": "AUC, %", "ap": "AP, %"})


def _rank_table(rows: pd.DataFrame, paper: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    methods = list(paper.method.unique())
    columns = {"Published": paper.groupby("method")["rank"].mean()[methods].to_numpy()}
    for rule in RULES if set(methods) & set(_ANCHORED) else RULES[:1]:
        named = _under(methods, [rule])
        suffix = "" if named == methods else f", @{rule}"
        for title, used in {"Ours": metrics, "ECE": ["ece"], "NLL": ["nll"]}.items():
            columns[title + suffix] = ranks(rows, named, used, ["dataset"]).mean().to_numpy()
    return pd.DataFrame(columns, pd.Index(methods, name="method")).dropna(axis=1, how="all")


def finetuned(name: str, title: str, rows: pd.DataFrame, out: Path) -> None:
    """Options can change this study, so its page opens with what was run."""
    trained = rows[~rows.method.str.contains("+", regex=False)]
    runs = trained.groupby(["setting", "device", "method"], sort=False)
    means = runs[["best_epoch", "training_seconds"]].mean()
    means.columns = ["Best epoch", "Training since the last break, s"]
    summarise(name, title, rows, out, opening=["## What was run", markdown(means, 1)])


def summarise(
    name: str, title: str, rows: pd.DataFrame, out: Path, opening: Sequence[str] = ()
) -> None:
    measured = [metric for metric in [*ALL, "fisher_ratio", "best_epoch"] if metric in rows]
    write_means(out, name, rows, measured)
    sections = [
        f"[{name}.csv]({name}.csv) has the mean and standard deviation of every metric.",
        *opening,
    ]
    ranked = []
    for number, paper in _paper(rows).groupby("table"):
        methods = _under(paper.method.unique(), RULES)
        if not set(methods) <= set(rows.method):
            continue
        metrics = [metric for metric in (NINE if number > 8 else SEVEN) if metric in rows]
        ranked += [
            f"### {TABLES[number]} (table {number})",
            markdown(_rank_table(rows, paper, metrics), 2),
        ]
        if len(methods) > 2:
            # A diagram of both rules would hold near-copies, which widen the critical difference.
            groups = dict.fromkeys(tuple(_under(paper.method.unique(), [rule])) for rule in RULES)
            draw_diagrams(out / f"{name}_table{number}.png", rows, list(groups), metrics)
            ranked.append(f"![Critical-difference diagrams]({name}_table{number}.png)")
    sections += ["## Ranks", _HOW_RANKED, *ranked] if ranked else []
    fisher = _under(["ald", "icald_full_gradient", "icald"], RULES)
    sections += [
        "## Fisher ratio of the backbone's test features (figure 3)",
        markdown(by_dataset(rows, spread(rows, "fisher_ratio"), fisher).dropna()),
    ]
    sections += [
        "## Every metric",
        "Means over the data sets, with the published figure in brackets. The floored NLL counts "
        "no label's probability as under 1e-6.",
        markdown(_every_metric(rows)),
    ]
    methods = sorted(rows.method.unique())
    for metric, heading in {"ece": "ECE", "accuracy": "Accuracy, %"}.items():
        table = markdown(_beside_published(rows, metric, methods))
        sections += [f"## {heading}", "The published figure is in brackets.", table]
    sections += ["## NLL", markdown(by_dataset(rows, spread(rows, "nll"), methods))]
    write_page(out, name, title, sections)
