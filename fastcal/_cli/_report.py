"""fastcal report"""

import itertools
import json
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

import fastcal
from fastcal._cli._labelled import Labelled, read_labelled
from fastcal._cli._write import check_target, replacing


def _next_command(options: Namespace, repair: dict[str, Any] | None) -> str:
    """Return what to run next, with the flags that were needed to read the file."""
    dropped = {"--html", "--group", "--title", "--bins", "" if repair else "--method"} - {""}
    pairs = itertools.pairwise(options.arguments)
    flags = shlex.join(word for last, word in pairs if not {last, word.split("=")[0]} & dropped)
    if repair is None:
        return f"To see whether calibrating would help, run: fastcal report {flags}"
    opening = "Next" if repair["helps"] else "No repair is called for. To fit one all the same"
    return f"{opening}: fastcal fit {flags} -o model.fastcal"


def _report(data: Labelled, **settings: Any) -> Any:
    if not data.is_top_label:
        return data.call(fastcal.report, data.values, **settings)
    kept, groups = data.indices >= 0, data.arguments.pop("groups", {})
    if data.arguments:
        raise ValueError("--weight needs a score for each class: a report on confidence takes none")
    settings["groups"] = {name: cells[kept] for name, cells in groups.items()} or None
    settings["predicted"] = data.predicted and data.predicted.tidy()[kept]
    data.scores.refuse_bad_rows(data.values, data.scale)
    return fastcal.Report.from_confidence(data.values[kept], data.indices[kept], **settings)


def run(options: Namespace, notes: list[str]) -> str:
    if options.html is not None:
        check_target(options.html, [options.file, options.labels_file], holds="a page")
    data = read_labelled(options, notes)
    title = options.title or (None if options.file == "-" else Path(options.file).name)
    title = title and title.encode(errors="surrogateescape").decode(errors="replace")
    method = None if options.method == "none" else options.method
    report = _report(data, title=title, bins=options.bins, method=method, random_state=options.seed)
    if options.html is not None:
        with replacing(options.html) as file:
            file.write(report.to_html().encode())
        notes.append(f"Wrote {options.html}")
    found, scores = report.to_dict(), data.scores
    if not options.json:
        return f"{report}\n\n{_next_command(options, found['repair'])}"
    taken = {"scores": scores.names, "from_logits": data.scale == "logits"}
    if data.is_top_label:
        taken = {"confidence": scores.names[0], "predicted": options.predicted}
    taken["correct" if options.correct else "label"] = data.label.name
    taken["rows_left_out"] = int((data.indices < 0).sum())
    return json.dumps(found | {"input": taken}, indent=2, allow_nan=False)
