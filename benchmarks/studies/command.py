"""Reproduces the studies of docs/results.md. Run it again to go on after a break."""

import argparse
import dataclasses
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
from studies.networks import NETWORKS
from studies.runner import Folders, Job
from studies.summaries import calibrators, case_studies, comparison
from studies.summaries import calm as calm_summary
from studies.summaries import recipe as recipe_summary


class Study(NamedTuple):
    title: str
    jobs: Callable[[Folders, argparse.Namespace], list[Job]]
    summarise: Callable[[str, str, pd.DataFrame, Path], None]


def _changed(setting: finetuned.Setting, options: argparse.Namespace) -> finetuned.Setting:
    given = {name: value for name, value in vars(options).items() if name in vars(setting)}
    return dataclasses.replace(setting, **given)


ON_GPU = ("finetuned", "finetuned_short")
STUDIES = {
    "tabular": Study(
        "The ALD paper on five tables",
        lambda folders, options: tabular.jobs(
            folders, tabular.tasks(), [NETWORKS[x] for x in getattr(options, "networks", NETWORKS)]
        ),
        comparison.summarise,
    ),
    "sensitivity": Study(
        "Sensitivity to five settings",
        lambda folders, options: tabular.jobs(
            folders, sensitivity.tasks(options.full), sensitivity.networks(), with_post_hoc=False
        ),
        case_studies.sensitivity,
    ),
    "corruptions": Study(
        "Corrupted test rows",
        lambda folders, options: corruptions.jobs(folders, tabular.tasks()),
        case_studies.corruptions,
    ),
    "recipe": Study(
        "A recipe for tables",
        lambda folders, options: recipe.jobs(folders, recipe.tasks()),
        recipe_summary.summarise,
    ),
    "frozen": Study(
        "Images and text in the reduced setting, on frozen features",
        lambda folders, options: tabular.jobs(folders, frozen.tasks(), frozen.COMPARED),
        comparison.summarise,
    ),
    "finetuned": Study(
        "Images and text, with trained backbones",
        lambda folders, options: finetuned.jobs(folders, _changed(finetuned.Setting(), options)),
        comparison.finetuned,
    ),
    "finetuned_short": Study(
        "A short comparison with trained backbones",
        lambda folders, options: finetuned.jobs(folders, _changed(finetuned.SHORT, options)),
        comparison.finetuned,
    ),
    "brenier": Study(
        "The Brenier table", lambda folders, options: brenier.jobs(folders), calibrators.brenier
    ),
    "calm": Study("Calm losses", lambda folders, options: calm.jobs(), calm_summary.summarise),
    "predictions": Study(
        "Every calibrator on real networks' outputs",
        lambda folders, options: predictions.jobs(folders, full=options.full),
        calibrators.predictions,
    ),
}


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python benchmarks/studies", description=__doc__)
    add = parser.add_argument
    add("studies", nargs="+", choices=[*STUDIES, "all"], help="all leaves out those for a GPU")
    add("--data", type=Path, required=True, help="the folder that docs/results.md describes")
    add("--runs", type=Path, default=Path("build/studies"), help="keeps finished runs")
    add("--out", type=Path, help="for the pages; by default summaries/ among the runs")
    add("--full", action="store_true", help="no cuts in sensitivity and predictions")
    add("--workers", type=count, default=min(os.cpu_count() or 1, 8), help="processes")
    group = parser.add_argument_group(" and ".join(ON_GPU), argument_default=argparse.SUPPRESS)
    add = group.add_argument
    add("--datasets", nargs="+", choices=finetuned.PAPER_EPOCHS)
    # The natural posterior network needs a warm-up that only the tabular study gives it.
    networks = [name for name in NETWORKS if name != "natural_posterior"]
    add("--networks", nargs="+", choices=networks, help="heads and objectives; also for tabular")
    add("--rules", nargs="+", choices=finetuned.Setting.rules, help="how anchored heads predict")
    add("--splits", type=count)
    add("--rows", type=count, help="a stratified sample of each data set, before it is split")
    add("--epochs", type=count)
    add("--batch", type=count)
    add("--augment", action=argparse.BooleanOptionalAction, help="shift and mirror the images")
    add("--precision", choices=["bfloat16", "float16", "float32"])
    return parser


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    for name in vars(finetuned.SHORT):
        takers = (*ON_GPU, "tabular") if name == "networks" else ON_GPU
        if name in options and not set(options.studies) <= set(takers):
            parser.error(f"--{name} applies only to {', '.join(takers)}")
    if not options.data.is_dir():
        parser.error(f"--data must be a folder, got {options.data}")
    folders, out = Folders(options.data, options.runs), options.out or options.runs / "summaries"
    everything = [name for name in STUDIES if name not in ON_GPU and "all" in options.studies]
    names = dict.fromkeys(everything + [name for name in options.studies if name != "all"])
    try:
        jobs = {name: STUDIES[name].jobs(folders, options) for name in names}
        out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    status = 0
    for name in names:
        # Networks that fill a GPU take turns.
        failed = runner.run(jobs[name], folders.runs, 1 if name in ON_GPU else options.workers)
        if failed:
            print(f"{name}: {len(failed)} runs failed, so there is no page. The others are kept.")
            status = 1
            continue
        title, _, summarise = STUDIES[name]
        summarise(name, title, runner.results(jobs[name], folders.runs), out)
        print(f"{name}: wrote {out / name}.md")
    return status
