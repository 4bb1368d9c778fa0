"""Turns the races' results into the tables of the terminal and of docs/performance.md."""

import dataclasses
import platform
import re
from pathlib import Path

import torch

import fastcal

ROOT = Path(__file__).resolve().parents[1]
HEADLINES = {
    "`ald_probs` 4096 x 100": ["eager", "compiled"],
    "`ald_nll` 4096 x 100": ["eager", "compiled"],
    "`smmd_loss` 4096 x 2": ["eager", "compiled"],
    "`smmd_loss` 4096 x 10": ["eager", "compiled"],
    "`smmd_loss` 4096 x 100": ["eager", "compiled"],
    "`ece` 50,000 x 1000 logits": ["torchmetrics"],
    "`ece` 1536 x 50,257 bfloat16 logits": ["torchmetrics"],
    "`Accumulator.update` 1536 x 50,257 bfloat16 logits": ["torchmetrics' ECE"],
    "`temperature` 50,000 x 1000": ["probmetrics", "scikit-learn"],
}
# These tables time again what others have timed, so the docs show only their ratios.
RATIOS_ONLY = ("limits", "threads", "growth")


@dataclasses.dataclass
class Result:
    table: str
    work: str
    seconds: float
    peers: dict  # name -> seconds
    targets: dict  # name -> the least that the peer's time over fastcal's should be

    def ratio(self, peer):
        return self.peers[peer] / self.seconds


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 3 else f"{value:.2f}"


def cell(result, peer):
    """The ratio, with its target. Bold marks a miss, or without a target a loss."""
    if peer not in result.peers:
        return ""
    shown = {"limits": "{:.0%}".format, "growth": lambda ratio: number(1 / ratio)}
    show = shown.get(result.table, number)
    ratio, target = result.ratio(peer), result.targets.get(peer)
    falls_short = ratio < (target or (0 if result.table in shown else 1))
    text = f"**{show(ratio)}**" if falls_short else show(ratio)
    if target is None:
        return text
    return (
        f"{text} ({show(target).rstrip('0').rstrip('.') if '.' in show(target) else show(target)})"
    )


def markdown(header, rows, text_columns=(0,)):
    rule = ["---" if column in text_columns else "--:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def table(results, untimed=()):
    """A column for each peer if they are few, and otherwise a row."""
    peers = list(dict.fromkeys(peer for result in results for peer in result.peers))
    times = {r.work: ["" if r.work in untimed else number(1e3 * r.seconds)] for r in results}
    header = ["Work", "fastcal, ms"]
    if not any(time for (time,) in times.values()):
        header, times = ["Work"], dict.fromkeys(times, ())
    if len(peers) <= 4:
        rows = [[r.work, *times[r.work], *(cell(r, p) for p in peers)] for r in results]
        return markdown([*header, *peers], rows)
    rows = [
        [*([""] * len(header) if place else [r.work, *times[r.work]]), peer, cell(r, peer)]
        for r in results
        for place, peer in enumerate(r.peers or [""])
    ]
    return markdown([*header, "Peer", "Ratio"], rows, (0, len(header)))


def headlines(results):
    names = {"eager": "eager PyTorch", "compiled": "`torch.compile`"}
    rows = [
        [
            r.work,
            number(1e3 * r.seconds),
            ", ".join(f"{number(r.ratio(p))}x {names.get(p, p)}" for p in HEADLINES[r.work]),
        ]
        for work in HEADLINES
        for r in results
        if r.work == work and set(HEADLINES[work]) <= set(r.peers)
    ]
    return markdown(["Work", "ms", "As fast as"], rows, (0, 2))


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return (
        f"{model[1] if model else platform.processor()}, {fastcal.build_info()['isa'].upper()}, "
        f"{torch.get_num_threads()} threads{gpu}, torch {torch.__version__}."
    )


def tables(results):
    names = dict.fromkeys(result.table for result in results)
    return {name: table([r for r in results if r.table == name]) for name in names}


def tables_for_docs(results):
    """The docs leave the targets out, and give each work's time once."""
    found, timed = {}, set()
    for name in dict.fromkeys(result.table for result in results):
        own = [dataclasses.replace(r, targets={}) for r in results if r.table == name]
        works = {result.work for result in own}
        found[name] = table(own, works if name in RATIOS_ONLY else timed)
        timed |= set() if name in RATIOS_ONLY else works
    return found


def filled_in(path, parts):
    """The page, with what stands between <!-- name --> and <!-- end --> replaced."""

    def part(match):
        if match[1] not in parts:
            raise ValueError(f"{path.name} needs the figures for {match[1]!r}, which did not run")
        return f"<!-- {match[1]} -->\n{parts[match[1]]}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", part, path.read_text(), flags=re.DOTALL)


def write_docs(results, other_tables):
    parts = tables_for_docs(results) | other_tables
    parts |= {"machine": machine(), "headlines": headlines(results)}
    pages = {
        path: filled_in(path, parts) for path in (ROOT / "docs/performance.md", ROOT / "README.md")
    }
    for path, text in pages.items():
        path.write_text(text)
