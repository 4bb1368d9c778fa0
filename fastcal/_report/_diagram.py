"""The page's reliability diagram, as SVG, so that a report needs no matplotlib."""

from html import escape
from typing import Any

from fastcal._core import counted
from fastcal._report._words import percent

_LEFT, _TOP, _SIDE = 52, 10, 300  # of the square
_BARS_TOP, _BARS_HEIGHT = 326, 56
_TICKS = (0, 0.2, 0.4, 0.6, 0.8, 1)


def _x(share: float) -> str:
    return f"{_LEFT + _SIDE * min(max(share, 0), 1):.1f}"


def _y(share: float) -> str:
    return f"{_TOP + _SIDE * (1 - share):.1f}"


def _text(x: object, y: object, text: str, anchor: str = "middle", upright: bool = True) -> str:
    turn = "" if upright else f' transform="rotate(-90 {x} {y})"'
    return f'<text x="{x}" y="{y}" dy=".35em" text-anchor="{anchor}"{turn}>{escape(text)}</text>'


def _frame(across: str, up: str) -> list[str]:
    base = _BARS_TOP + _BARS_HEIGHT
    grid = "".join(f"M{_x(0)} {_y(t)}H{_x(1)}M{_x(t)} {_y(0)}V{_y(1)}" for t in _TICKS)
    return [
        f'<path class="grid" d="{grid}M{_x(0)} {base}H{_x(1)}"/>',
        f'<path class="ideal" d="M{_x(0)} {_y(0)}L{_x(1)} {_y(1)}"/>',
        *(_text(_LEFT - 6, _y(tick), f"{tick:g}", "end") for tick in _TICKS),
        *(_text(_x(tick), base + 12, f"{tick:g}") for tick in _TICKS),
        _text(_x(0.5), base + 32, across),
        _text(10, _y(0.5), up, upright=False),
        _text(10, base - _BARS_HEIGHT // 2 + 8, "Rows", upright=False),
    ]


def _curve(bins: list[dict[str, Any]], style: str) -> list[str]:
    line = " ".join(f"{_x(row['forecast'])},{_y(row['frequency'])}" for row in bins)
    marks = [
        f'<path d="M{_x(row["forecast"])} {_y(row["low"])}V{_y(row["high"])}"/>'
        f'<circle cx="{_x(row["forecast"])}" cy="{_y(row["frequency"])}" r="3.5"><title>'
        f"{counted(row['rows'], 'row')}: forecast {percent(row['forecast'])}, observed "
        f"{percent(row['frequency'])}</title></circle>"
        for row in bins
    ]
    return [f'<g class="{style}"><polyline points="{line}"/>', *marks, "</g>"]


def _bars(bins: list[dict[str, Any]]) -> list[str]:
    most = max(row["rows"] for row in bins)
    top = f"{most / 1e6:.1f}M" if most >= 1e6 else f"{most / 1e3:.0f}k" if most >= 1e4 else most
    bars = [_text(_LEFT - 6, _BARS_TOP, str(top), "end")]
    for row in bins:
        height = max(_BARS_HEIGHT * row["rows"] / most, 1)
        bars.append(
            f'<rect x="{_x(row["left"])}" y="{_BARS_TOP + _BARS_HEIGHT - height:.1f}" '
            f'width="{0.95 * _SIDE * (row["right"] - row["left"]):.2f}" height="{height:.1f}">'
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
    is_top = found["level"] == "top_label"
    parts = _frame(*(("Confidence", "Accuracy") if is_top else ("Forecast", "Observed frequency")))
    if found["repair"] and found["repair"]["helps"]:
        parts += _curve(found["repair"]["reliability"], "repaired") + _legend()
    parts += _curve(found["reliability"], "given") + _bars(found["reliability"])
    return (
        '<svg viewBox="0 0 364 426" role="img" aria-label="Reliability diagram">'
        f"{''.join(parts)}</svg>"
    )
