"""fastcal fit"""

from argparse import Namespace
from typing import Any

import pandas as pd

import fastcal
from fastcal._cli import _names
from fastcal._cli._files import check_not_table, check_target
from fastcal._cli._info import describe_calibrator
from fastcal._cli._labelled import read_labelled
from fastcal._cli._output import Output
from fastcal._core import check_choice, counted


def run(options: Namespace) -> Output:
    check_choice("--method", options.method, fastcal.calibrators.names())
    check_target(options.output, options.file)
    check_not_table(
        options.output, "a calibrator. Name it model.fastcal; fastcal apply then writes the table"
    )
    data = read_labelled(options)
    scores: Any = data.values
    names = data.roles.scores.names
    if data.has_header and not data.roles.scores.is_list:
        # The calibrator then remembers its columns, as it does those of a frame in Python.
        _names.check_decoded(names)
        scores = pd.DataFrame(scores, columns=names, copy=False)
    calibrator = fastcal.calibrate(
        scores,
        data.labels,
        options.method,
        from_logits=data.from_logits,
        sample_weight=data.weights,
        classes=data.classes,
        random_state=options.seed,
    )
    calibrator.save(options.output)
    wrote = f"Fitted on {counted(len(data.values), 'row')}. Wrote {options.output}"
    return Output(data.notes, f"{describe_calibrator(calibrator)}\n\n{wrote}")
