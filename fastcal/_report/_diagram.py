"""The page's reliability diagram, as SVG, so that a report needs no matplotlib."""

from html import escape
from typing import Any, NamedTuple

from fastcal._core import counted
from fastcal._report._words import percent, shown_bins
from fastcal.metrics import root_ticks

_LEFT, _TOP, _SIDE = 68, 10, 300  # These place the square plot, in SVG units.
_BARS_TOP, _BARS_HEIGHT = 326, 56


class _Axes(NamedTuple):
    """Both axes run from 0 to the last tick."""

    ticks: list[float]
    is_root: bool

    def place(self, share: float) -> float:
        return _SIDE * min(max(share / self.ticks[-1], 0), 1) ** (0.5 if self.is_root else 1)

    def x(self, share: float) -> str:
        return f"{_LEFT + self.place(share):.1f}"

    def y(self, share: float) -> str:
        return f"{_TOP + _SIDE - self.place(share):.1f}"


def _text(x: object, y: object, text: str, anchor: str = "middle", upright: bool = True) -> str:
    turn = "" if upright else f' transform="rotate(-90 {x} {y})"'
    return f'<text x="{x}" y="{y}" dy=".35em" text-anchor="{anchor}"{turn}>{escape(text)}</text>'


def _frame(axes: _Axes, across: str, up: str) -> list[str]:
    x, y, base = axes.x, axes.y, _BARS_TOP + _BARS_HEIGHT
    grid = "".join(f"M{x(0)} {y(t)}H{x(1)}M{x(t)} {y(0)}V{y(1)}" for t in axes.ticks)
    names = {tick: f"{100 * tick:g}%" for tick in axes.ticks}
    return [
        f'<path class="grid" d="{grid}M{x(0)} {base}H{x(1)}"/>',
        f'<path class="ideal" d="M{x(0)} {y(0)}L{x(1)} {y(1)}"/>',
        *(_text(_LEFT - 6, y(tick), name, "end") for tick, name in names.items()),
        *(_text(x(tick), base + 12, name) for tick, name in names.items()),
        _text(_LEFT + _SIDE // 2, base + 32, across),
        _text(8, _TOP + _SIDE // 2, up, upright=False),
        _text(8, base - _BARS_HEIGHT // 2 + 8, "Rows", upright=False),
    ]


def _curve(axes: _Axes, bins: list[dict[str, Any]], style: str) -> list[str]:
    x, y = axes.x, axes.y
    line = " ".join(f"{x(row['forecast'])},{y(row['frequency'])}" for row in bins)
    marks = [
        f'<path d="M{x(row["forecast"])} {y(row["low"])}V{y(row["high"])}"/>'
        f'<circle cx="{x(row["forecast"])}" cy="{y(row["frequency"])}" r="3.5"><title>'
        f"{counted(row['rows'], 'row')}: forecast {percent(row['forecast'])}, observed "
        f"{percent(row['frequency'])}</title></circle>"
        for row in bins
    ]
    return [f'<g class="{style}"><polyline points="{line}"/>', *marks, "</g>"]


def _bars(axes: _Axes, bins: list[dict[str, Any]]) -> list[str]:
    most = max(row["rows"] for row in bins)
    top = f"{most / 1e6:.1f}M" if most >= 1e6 else f"{most / 1e3:.0f}k" if most >= 1e4 else most
    bars = [_text(_LEFT - 6, _BARS_TOP, str(top), "end")]
    for row in bins:
        height = max(_BARS_HEIGHT * row["rows"] / most, 1)
        width = axes.place(row["right"]) - axes.place(row["left"])
        bars.append(
            f'<rect x="{axes.x(row["left"])}" y="{_BARS_TOP + _BARS_HEIGHT - height:.1f}" '
            f'width="{max(width - 1, width / 2):.2f}" height="{height:.1f}">'
            f"<title>{counted(row['rows'], 'row')}</title></rect>"
        )
    return bars


def _legend() -> list[str]:
    return [
        f'<g class="{style}"><circle cx="{_LEFT + 14}" cy="{y}" r="3.5"/></g>'
        + _text(_LEFT + 24, y, name, "start")
        for style, name, y in (("given", "As given", 26), ("repaired", "After calibrating", 44))
    ]


def diagram(found: dict[str, Any]) -> str:
    given, repaired = shown_bins(found, found["reliability"]), []
    if found["repair"] and found["repair"]["helps"]:
        repaired = shown_bins(found, found["repair"]["reliability"])
    axes = _Axes([0, 0.2, 0.4, 0.6, 0.8, 1], False)
    if found.get("binning") == "mass":
        largest = max(max(row["forecast"], row["frequency"]) for row in given + repaired)
        axes = _Axes(root_ticks(largest), True)
    names = "Forecast", "Observed frequency"
    parts = _frame(axes, *(("Confidence", "Accuracy") if found["level"] == "top_label" else names))
    if repaired:
        parts += _curve(axes, repaired, "repaired") + _legend()
    parts += _curve(axes, given, "given") + _bars(axes, given)
    return (
        '<svg viewBox="0 0 392 426" role="img" aria-label="Reliability diagram">'
        f"{''.join(parts)}</svg>"
    )
