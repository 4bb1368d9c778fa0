"""The three-Gaussian simulation."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from studies.calm import GRID, true_probs
from studies.summaries.pages import markdown, spread, write_page

TITLES = {False: "Without Psi", True: "With Psi"}


def _draw(path: Path, rows: pd.DataFrame) -> None:
    losses = list(rows.loss.unique())
    figure = Figure((1.7 * len(losses), 3.8), layout="constrained")
    grid = figure.subplots(2, len(losses), sharex=True, sharey=True, squeeze=False)
    for row in rows[rows.split == 0].itertuples():
        axes = grid[int(row.psi), losses.index(row.loss)]
        axes.plot(GRID, np.array(row.curve))
        axes.plot(GRID, true_probs(GRID), "k:", linewidth=1)
        if row.psi:
            axes.set_xlabel("x")
        else:
            axes.set_title(f"{row.loss}\n{'calm' if row.calm else 'not calm'}", fontsize=10)
        grid[int(row.psi), 0].set_ylabel(TITLES[row.psi])
    figure.savefig(path, dpi=90)


def summarise(name: str, title: str, rows: pd.DataFrame, out: Path) -> None:
    losses = rows.groupby("loss", sort=False)
    table = pd.DataFrame({"Calm": losses.calm.first().map({True: "yes", False: "no"})})
    for psi, heading in TITLES.items():
        table[heading] = spread(rows[rows.psi == psi], "total_variation", ["loss"])
    table["accuracy"] = spread(rows[~rows.psi], "accuracy", ["loss"])
    _draw(out / f"{name}.png", rows)
    sections = [
        "The mean total variation distance from the true probabilities, on fresh rows:",
        markdown(table),
        "The three classes' probabilities for the first seed. The true ones are dotted.",
        f"![Learnt and true probabilities]({name}.png)",
    ]
    write_page(out, name, title, sections)
