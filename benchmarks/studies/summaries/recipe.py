"""The recipe that validation rows choose, and how it fares on test rows."""

from pathlib import Path

import pandas as pd

from studies.recipe import BASELINE, validation_scores
from studies.summaries.pages import markdown, spread, write_page

NETWORKS = {"paper": "The paper's network", "wide": "The network of TabularClassifier"}
METRICS = ["nll", "brier", "accuracy"]


def _changes(rows: pd.DataFrame, method: str) -> pd.DataFrame:
    """Test scores less the baseline's, on each split."""
    scores = rows.set_index(["method", "dataset", "split"])[METRICS]
    return (scores.xs(method) - scores.xs(BASELINE)).reset_index()


def sets_won(rows: pd.DataFrame, method: str) -> tuple[int, int]:
    """On how many data sets both NLL and Brier are lower, and on how many with no less accuracy."""
    changes = _changes(rows, method).groupby("dataset")[METRICS].mean().round(9)
    won = (changes.nll < 0) & (changes.brier < 0)
    return int(won.sum()), int((won & (changes.accuracy >= 0)).sum())


def _candidates(rows: pd.DataFrame) -> pd.DataFrame:
    table = validation_scores(rows).to_frame("Validation")
    as_test = rows.assign(validation_nll=rows.nll, validation_brier=rows.brier)
    table["Test"] = validation_scores(as_test)
    table[["Sets won", "And no less accurate"]] = [sets_won(rows, name) for name in table.index]
    changes = [100 * _changes(rows, name).accuracy.mean() for name in table.index]
    table["Mean change in accuracy, points"] = [f"{change:+.2f}" for change in changes]
    return table


def _against_baseline(rows: pd.DataFrame, method: str) -> pd.DataFrame:
    table = {}
    for metric, heading in zip(METRICS, ("NLL", "Brier", "Accuracy, %"), strict=True):
        scale, digits = (100, 2) if metric == "accuracy" else (1, 4)
        changes = _changes(rows, method).groupby("dataset")[metric].agg(["mean", "std"]) * scale
        table[f"{heading}, baseline"] = spread(rows, metric)[BASELINE]
        table[f"{heading}, change"] = pd.Series(
            [f"{mean:+.{digits}f} ± {sd:.{digits}f}" for mean, sd in changes.to_numpy()],
            changes.index,
        )
    return pd.DataFrame(table).loc[rows.dataset.unique()]


def summarise(name: str, title: str, rows: pd.DataFrame, out: Path) -> None:
    sections = [
        f"The baseline is {BASELINE}. Validation and Test are the geometric mean, over the data "
        "sets, of a candidate's NLL and Brier over the baseline's. Only Validation chooses. A set "
        "is won if the mean test NLL and Brier are both lower."
    ]
    for network, part in rows.groupby("network"):
        candidates = _candidates(part)
        sections += [
            f"## {NETWORKS[network]}",
            markdown(candidates),
            f"The choice, **{candidates.index[0]}**, on test rows:",
            markdown(_against_baseline(part, candidates.index[0])),
        ]
    write_page(out, name, title, sections)
