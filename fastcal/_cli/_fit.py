"""fastcal fit"""

import shlex
from argparse import Namespace

import pandas as pd

import fastcal
from fastcal._cli._labelled import read_labelled
from fastcal._cli._messages import counted
from fastcal._cli._write import check_target


def run(options: Namespace, notes: list[str]) -> str:
    check_target(options.output, [options.file, options.labels_file], holds="a calibrator")
    data = read_labelled(options, notes)
    from fastcal._cli._info import describe  # This imports torch.

    scores, names = data.values, data.scores.names if data.has_header else []
    "".join(names).encode()  # This refuses bytes that were not decoded.
    if names and not data.scores.columns[0].is_list:
        scores = pd.DataFrame(scores, columns=names, copy=False)  # Python then checks their order.
    settings = {"method": options.method, "random_state": options.seed}
    calibrator = data.call(fastcal.calibrate, scores, **settings)
    calibrator._source_ = {"columns": names, "scale": data.scale, "named": data.was_named}
    calibrator.save(options.output)
    return (
        f"{describe(calibrator)}\n\nFitted on {counted((data.indices >= 0).sum(), 'row')}. Wrote "
        f"{options.output}\nNext: fastcal apply {shlex.quote(options.output)} NEW -o calibrated.csv"
    )
