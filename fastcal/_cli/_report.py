"""fastcal report"""

import json
from argparse import Namespace
from pathlib import Path

import fastcal
from fastcal._cli._files import check_not_table, check_target
from fastcal._cli._labelled import read_labelled
from fastcal._cli._output import Output
from fastcal._core import check_choice, write_bytes


def run(options: Namespace) -> Output:
    check_choice("--method", options.method, [*fastcal.calibrators.names(), "none"])
    if options.html is not None:
        check_target(options.html, options.file)
        check_not_table(options.html, "a page. Pass --html report.html")
    data = read_labelled(options)
    title = options.title or (None if options.file == "-" else Path(options.file).name)
    settings = {
        "groups": data.groups,
        "title": title and title.encode(errors="surrogateescape").decode(errors="replace"),
        "bins": options.bins,
        "method": None if options.method == "none" else options.method,
        "random_state": options.seed,
    }
    if not data.roles.is_top_label:
        report = fastcal.report(
            data.values,
            data.labels,
            from_logits=data.from_logits,
            classes=data.classes,
            sample_weight=data.weights,
            **settings,
        )
    elif data.weights is not None:
        raise ValueError("--weight needs a score for each class: a report on confidence takes none")
    else:
        report = fastcal.Report.from_confidence(
            data.values, data.indices, predicted=data.predicted, **settings
        )
    if options.html is not None:
        write_bytes(options.html, report.to_html().encode())
        data.notes.append(f"Wrote {options.html}")
    if not options.json:
        return Output(data.notes, str(report))
    reading = data.columns() | {"rows_left_out": data.skipped}
    content = json.dumps(report.to_dict() | {"input": reading}, indent=2, allow_nan=False)
    return Output(data.notes, content, is_for_programs=True)
