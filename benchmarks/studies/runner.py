"""Runs jobs in several processes, and keeps each result in a file so that no job runs twice."""

import json
import multiprocessing
import os
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from sklearn.exceptions import ConvergenceWarning

Row = dict[str, Any]


@dataclass(frozen=True)
class Folders:
    data: Path
    runs: Path


@dataclass(frozen=True)
class Job:
    """``name`` is the result's path among the runs, so it must hold every setting."""

    name: str
    work: Callable[[], Iterable[Row]]

    def path(self, runs: Path) -> Path:
        return runs / f"{self.name}.json"


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """A run that is killed leaves the whole file or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    write(partial)
    partial.replace(path)


def kept(path: Path, compute: Callable[[], Any]) -> Any:
    """The tensors and plain data in ``path``, which are computed if it does not exist."""
    if not path.exists():
        result = compute()
        write_whole(path, lambda file: torch.save(result, file))
    return torch.load(path, weights_only=True)


def _prepare_worker() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # weight decay drives unused weights there, which is slow


def _finish(job: Job, runs: Path) -> str | None:
    """Returns the traceback of a job that fails."""
    start = time.process_time()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # such fits are scored as they are
            rows = list(job.work())
    except Exception:
        return traceback.format_exc()
    text = json.dumps({"cpu_seconds": time.process_time() - start, "rows": rows})
    write_whole(job.path(runs), lambda file: file.write_text(text))
    return None


def run(jobs: Sequence[Job], runs: Path, workers: int) -> list[str]:
    """Runs the jobs that have no result yet, and returns the names of those that failed."""
    waiting = [job for job in jobs if not job.path(runs).exists()]
    failed: list[str] = []

    def note(done: int, job: Job, error: str | None) -> None:
        print(f"[{done}/{len(waiting)}] {job.name}" + (f" failed:\n{error}" if error else ""))
        failed.extend([job.name] if error else [])

    if workers == 1:
        for done, job in enumerate(waiting, 1):
            note(done, job, _finish(job, runs))
        return failed
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _prepare_worker)
    try:
        futures = {pool.submit(_finish, job, runs): job for job in waiting}
        for done, future in enumerate(as_completed(futures), 1):
            note(done, futures[future], future.result())
    finally:
        pool.shutdown(cancel_futures=True)
    return failed


def results(jobs: Sequence[Job], runs: Path) -> pd.DataFrame:
    """The rows of all jobs. A summary of some would pass for one of all, so none may be missing."""
    missing = [job.name for job in jobs if not job.path(runs).exists()]
    if missing:
        raise ValueError(f"{len(missing)} of {len(jobs)} runs are missing, such as {missing[0]}")
    return pd.DataFrame(
        [row for job in jobs for row in json.loads(job.path(runs).read_text())["rows"]]
    )
