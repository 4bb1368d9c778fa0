"""What every plot needs of matplotlib: axes, the diagonal, and names that stay text."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastcal._core import shortened, visible

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GUIDE = "0.55"  # Lines that are not data have this grey.


def load(module: str) -> Any:
    try:
        import_module("matplotlib")
    except ModuleNotFoundError as error:
        if error.name != "matplotlib":
            raise
        raise ModuleNotFoundError(
            "fastcal.plots needs matplotlib. Install fastcal with its extra 'plot': "
            'pip install ".[plot]" in its source folder',
            name="matplotlib",
        ) from None
    return import_module(f"matplotlib.{module}")


def axes(ax: "Axes | None", size: tuple[float, float]) -> "Axes":
    """Returns ``ax`` or new axes. Call it after the checks, so bad input leaves no empty figure."""
    if ax is None:
        return load("pyplot").subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, load("axes").Axes):
        raise TypeError(f"ax must be one matplotlib Axes, got {type(ax).__name__}")
    return ax


def plain(name: object, most: int = 48) -> str:
    """Escapes a name, of which matplotlib would typeset $...$, or which it would hide for a _."""
    text = shortened(visible(name), most).replace("$", r"\$")
    return f"\u200b{text}" if text.startswith("_") or not text else text


def plain_style() -> AbstractContextManager[Any]:
    """Makes text within the block show `plain` names rightly, whatever the user's settings."""
    load("axes")
    return import_module("matplotlib").rc_context({"text.usetex": False, "text.parse_math": True})


def legend(ax: "Axes", **options: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        with plain_style():
            ax.legend(fontsize="small", title_fontsize="small", framealpha=0.7, **options)


def diagonal(ax: "Axes") -> None:
    if not any(line.get_label() == "_diagonal" for line in ax.lines):
        ax.plot([0, 1], [0, 1], color=GUIDE, ls=":", lw=1, zorder=1, label="_diagonal")


def places(argument: str, chosen: Sequence[Any], names: list[Any]) -> list[int]:
    """Returns the index of each chosen name among ``names``."""
    if isinstance(chosen, str) or not hasattr(chosen, "__len__"):
        raise TypeError(f"{argument} must be a list of names, got {chosen!r}")
    for name in chosen:
        if name not in names:
            known = shortened(repr(names), 200)
            raise ValueError(f"{argument} must be among {known}, got {name!r}")
    return list(dict.fromkeys(names.index(name) for name in chosen))
