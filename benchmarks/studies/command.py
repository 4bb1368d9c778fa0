"""Reproduces the studies of docs/results.md. Run it again to go on after a break."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from studies import (
    brenier,
    calm,
    corruptions,
    finetuned,
    frozen,
    predictions,
    recipe,
    runner,
    sensitivity,
    tabular,
)
from studies.runner import Folders, Job
from studies.summaries import calibrators, case_studies, comparison
from studies.summaries import calm as calm_summary
from studies.summaries import recipe as recipe_summary


class Study(NamedTuple):
    title: str
    jobs: Callable[[Folders, bool], list[Job]]  # from the folders, and whether the budget is full
    summarise: Callable[[str, str, pd.DataFrame, Path], None]


STUDIES = {
    "tabular": Study(
        "The ALD paper on five tables",
        lambda folders, full: tabular.jobs(folders, tabular.tasks()),
        comparison.summarise,
    ),
    "sensitivity": Study(
        "Sensitivity to five settings",
        lambda folders, full: tabular.jobs(
            folders, sensitivity.tasks(full), sensitivity.networks(), with_post_hoc=False
        ),
        case_studies.sensitivity,
    ),
    "corruptions": Study(
        "Corrupted test rows",
        lambda folders, full: corruptions.jobs(folders, tabular.tasks()),
        case_studies.corruptions,
    ),
    "recipe": Study(
        "A recipe for tables",
        lambda folders, full: recipe.jobs(folders, recipe.tasks()),
        recipe_summary.summarise,
    ),
    "frozen": Study(
        "Images and text in the reduced setting, on frozen features",
        lambda folders, full: tabular.jobs(folders, frozen.tasks(), frozen.COMPARED),
        comparison.summarise,
    ),
    "finetuned": Study(
        "Images and text in the full setting",
        lambda folders, full: finetuned.jobs(folders),
        comparison.summarise,
    ),
    "brenier": Study(
        "The Brenier table", lambda folders, full: brenier.jobs(folders), calibrators.brenier
    ),
    "calm": Study("Calm losses", lambda folders, full: calm.jobs(), calm_summary.summarise),
    "predictions": Study(
        "Every calibrator on real networks' outputs",
        lambda folders, full: predictions.jobs(folders, full=full),
        calibrators.predictions,
    ),
}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python benchmarks/studies", description=__doc__)
    add = parser.add_argument
    add("studies", nargs="+", choices=[*STUDIES, "all"], help="all leaves out finetuned (a GPU's)")
    add("--data", type=Path, required=True, help="the folder that docs/results.md describes")
    add("--runs", type=Path, default=Path("build/studies"), help="keeps finished runs")
    add("--out", type=Path, help="for the pages; by default summaries/ among the runs")
    add("--full", action="store_true", help="no cuts in sensitivity and predictions")
    add("--workers", type=int, default=min(os.cpu_count() or 1, 8), help="processes")
    options = parser.parse_args(argv)
    if options.workers < 1:
        parser.error(f"--workers must be at least 1, got {options.workers}")
    if not options.data.is_dir():
        parser.error(f"--data must be a folder, got {options.data}")
    folders, out = Folders(options.data, options.runs), options.out or options.runs / "summaries"
    everything = [name for name in STUDIES if name != "finetuned" and "all" in options.studies]
    names = dict.fromkeys(everything + [name for name in options.studies if name != "all"])
    try:
        jobs = {name: STUDIES[name].jobs(folders, options.full) for name in names}
        out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    status = 0
    for name in names:
        # Networks that fill a GPU take turns.
        failed = runner.run(jobs[name], folders.runs, 1 if name == "finetuned" else options.workers)
        if failed:
            print(f"{name}: {len(failed)} runs failed, so there is no page. The others are kept.")
            status = 1
            continue
        title, _, summarise = STUDIES[name]
        summarise(name, title, runner.results(jobs[name], folders.runs), out)
        print(f"{name}: wrote {out / name}.md")
    return status
