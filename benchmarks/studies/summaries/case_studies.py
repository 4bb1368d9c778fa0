"""The ALD paper's tables 11 to 16."""

from pathlib import Path

import pandas as pd

from studies.scores import HIGHER_IS_BETTER, NINE
from studies.sensitivity import SETTINGS
from studies.summaries.pages import markdown, write_page
from studies.tabular import method_name

PUBLISHED_WINS = {
    "t0": [55.6, 53.3, 53.3, 51.1, 57.8, 68.9],
    "alpha": [68.9, 66.7, 57.8, 62.2],
    "beta": [64.4, 62.2, 62.2, 62.2],
    "bandwidth": [64.4, 62.2, 66.7, 64.4],
    "gradient_scale": [57.8, 57.8, 60.0, 62.2, 73.3],
}
CORRUPTION_METRICS = ["accuracy", "ece", "brier", "plugin_kce"]
PUBLISHED_CORRUPTED = {  # those metrics, and then their changes
    "softmax": [81.61, 0.0629, 0.2472, 0.2114, -2.80, 0.0226, 0.0479, 0.0231],
    "ald": [81.99, 0.0616, 0.2403, 0.2095, -2.70, 0.0217, 0.0452, 0.0192],
    "icald@mean": [82.36, 0.0517, 0.2301, 0.1945, -2.50, 0.0210, 0.0381, 0.0159],
}


def wins(default: pd.DataFrame, other: pd.DataFrame) -> float:
    """The percentage of data sets and metrics on which the default is better. A tie is half."""
    signs = [1 if metric in HIGHER_IS_BETTER else -1 for metric in NINE]
    lead = ((default - other)[NINE] * signs).round(9).to_numpy()
    return 100 * ((lead > 0).mean() + (lead == 0).mean() / 2)


def sensitivity(name: str, title: str, rows: pd.DataFrame, out: Path) -> None:
    means = rows.groupby(["method", "dataset"])[[*NINE, "nll"]].mean()
    sections = [
        "Wins are the percentage of the data sets and nine metrics on which the default has the "
        "better mean, with a tie as half; chance gives 50. The changes are the other value's, "
        "averaged over the data sets, with their least and greatest."
    ]
    for number, (setting, (network, values)) in enumerate(SETTINGS.items(), 11):
        table = []
        for rule in ("mean", "best") if network == "icald" else ("plain",):
            default = means.loc[method_name(network, rule)]
            for value, paper in zip(values, PUBLISHED_WINS[setting], strict=True):
                method = method_name(f"{setting}={value}", rule)
                other = means.loc[method]
                changes = {
                    f"Change in {metric.upper()}": "{:+.4f} ({:+.4f} to {:+.4f})".format(
                        *(other - default)[metric].agg(["mean", "min", "max"])
                    )
                    for metric in ("nll", "ece")
                }
                found = {"Wins, published": None if rule == "best" else paper}
                table.append({"against": method, **found, "Wins": wins(default, other), **changes})
        table = markdown(pd.DataFrame(table).set_index("against"), 1)
        sections += [f"## `{setting}` of {network} (table {number})", table]
    write_page(out, name, title, sections)


def corruptions(name: str, title: str, rows: pd.DataFrame, out: Path) -> None:
    rows = rows.assign(accuracy=100 * rows.accuracy)
    clean, corrupted = (
        part.groupby(["method", "split"])[CORRUPTION_METRICS].mean()
        for part in (rows[rows.kind == "none"], rows[rows.kind != "none"])
    )
    sections = [
        "Means over the data sets and the nine corruptions, ± the standard deviation over splits. "
        "The published figure is in brackets."
    ]
    parts = {"On corrupted rows": corrupted, "Change from clean rows": corrupted - clean}
    for part, (heading, values) in enumerate(parts.items()):
        table = pd.DataFrame(index=pd.Index([*PUBLISHED_CORRUPTED, "icald@best"], name="method"))
        for column, metric in enumerate(CORRUPTION_METRICS, 4 * part):
            digits = 2 if metric == "accuracy" else 4
            for method in table.index:
                found = values.loc[method, metric]
                text = f"{found.mean():.{digits}f} ± {found.std():.{digits}f}"
                if method in PUBLISHED_CORRUPTED:
                    text += f" ({PUBLISHED_CORRUPTED[method][column]:.{digits}f})"
                table.loc[method, metric] = text
        sections += [f"## {heading}", markdown(table)]
    briers = rows.pivot_table("brier", ["kind", "severity"], "method", sort=False)
    briers = briers.rename(index=str, level="severity")
    write_page(out, name, title, [*sections, "## Brier by corruption", markdown(briers)])
