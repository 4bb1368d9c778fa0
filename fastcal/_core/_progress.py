"""Progress bars, shown on a terminal and in a notebook and nowhere else."""

import sys
import threading
import time
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def progress_bar(
    total: int, description: str, unit: str, show: bool | None = None, **options: Any
) -> Any:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    in_notebook = hasattr(shell, "kernel")
    # tqdm's own choice would warn in a notebook without widgets, where a text bar will do.
    tqdm = import_module(
        "tqdm.notebook" if in_notebook and find_spec("ipywidgets") else "tqdm"
    ).tqdm
    if show is None:
        show = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(total=total, desc=description, unit=unit, disable=not show, leave=False, **options)


class _Open(threading.local):
    progress: "LateProgress | None" = None


_open = _Open()


class LateProgress:
    """A context that gives a function to report the share of work done.

    A bar appears once a second has passed. Within another one it shows nothing, so that a long job
    of many sums has one bar.
    """

    _DELAY, _STEPS = 1.0, 100

    def __init__(self, description: str) -> None:
        self._description = description
        self._bar: Any = None

    def __enter__(self) -> "LateProgress":
        self._start = time.monotonic()
        if _open.progress is None:
            _open.progress = self
        return self

    def __call__(self, share: float) -> None:
        if _open.progress is not self or time.monotonic() < self._start + self._DELAY:
            return
        done = int(share * self._STEPS)
        if self._bar is None:
            layout = "{l_bar}{bar}| {remaining} left"
            self._bar = progress_bar(
                self._STEPS, self._description, "%", initial=done, bar_format=layout
            )
        self._bar.update(done - self._bar.n)

    def __exit__(self, *exception: object) -> None:
        if _open.progress is self:
            _open.progress = None
        if self._bar is not None:
            self._bar.close()
