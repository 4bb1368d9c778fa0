"""fastcal fit"""

import shlex
from argparse import Namespace

import pandas as pd

import fastcal
from fastcal._cli._labelled import Labelled
from fastcal._cli._parser import check_output


def run(options: Namespace) -> str:
    check_output(options, options.output, "a calibrator")
    data = Labelled(options)
    from fastcal._cli._info import describe  # This imports torch.

    scores, names = data.values, data.scores.names
    "".join(names).encode()  # This refuses bytes that were not decoded.
    if data.scores.namings or data.scores.is_lone and not names[0].startswith("column"):
        scores = (
            scores
            if data.scores.columns[0].is_list
            else pd.DataFrame(scores, columns=names, copy=False)
        )
    calibrator = fastcal.calibrate(
        scores, data.labels, options.method, random_state=options.seed, **data.settings
    )
    calibrator._source_ = {"columns": names, "scale": data.scale, "named": data.was_named}
    calibrator.save(options.output)
    following = f"Next: fastcal apply {shlex.quote(options.output)} NEW -o calibrated.csv"
    return f"{describe(calibrator)}\n\nFitted on {len(scores):,} rows. Wrote {options.output}\n{following}"
