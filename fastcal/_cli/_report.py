"""fastcal report"""

import itertools
import json
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

import fastcal
from fastcal._cli._labelled import Labelled
from fastcal._cli._parser import check_output


def _next_command(options: Namespace, repair: dict[str, Any] | None) -> str:
    """Return what to run next, with the flags that were needed to read the file."""
    dropped = {"--html", "--group", "--title", "--bins", *([] if repair else ["--method"])}
    pairs = itertools.pairwise(options.arguments)
    flags = shlex.join(word for last, word in pairs if not {last, word.split("=")[0]} & dropped)
    if repair is None:
        return f"To see whether calibrating would help: fastcal report {flags}"
    opening = "Next" if repair["helps"] else "No repair is called for. To fit one all the same"
    return f"{opening}: fastcal fit {flags} -o model.fastcal"


def run(options: Namespace) -> str:
    if options.html is not None:
        check_output(options, options.html, "a page")
    data = Labelled(options)
    title = (options.title or Path(options.file).name).encode(errors="replace").decode()
    settings = {
        "title": None if title == "-" else title,
        "bins": options.bins,
        "groups": data.groups,
    }
    settings |= {"method": None if options.method == "none" else options.method}
    settings |= {"random_state": options.seed}
    if not data.is_top_label:
        report = fastcal.report(data.values, data.labels, **data.settings, **settings)
        taken = {"scores": data.scores.names, "from_logits": data.scale == "logits"}
    elif options.weight:
        raise ValueError("--weight needs a score for each class: a report on confidence takes none")
    else:
        settings["predicted"] = data.predicted and data.predicted.tidy()
        report = fastcal.Report.from_confidence(data.values, data.indices, **settings)
        taken = {"confidence": data.scores.names[0], "predicted": options.predicted}
    if options.html is not None:
        from fastcal._core import write_bytes

        write_bytes(options.html, report.to_html().encode())
        options.notes.append(f"Wrote {options.html}")
    if not options.json:
        return f"{report}\n\n{_next_command(options, report.to_dict()['repair'])}"
    taken |= {
        "correct" if options.correct else "label": data.label.name,
        "rows_left_out": data.left_out,
    }
    return json.dumps(report.to_dict() | {"input": taken}, indent=2, allow_nan=False)
