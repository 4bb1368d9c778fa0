"""Prints the megabytes that a call adds to a fresh Linux process.

Usage: python benchmarks/peak_memory.py JOB ROWS CLASSES, with a name from JOBS below.
"""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

from workloads import last_layer, layer_losses, predictions, step_of, token_logits

import fastcal


def op(name):
    return lambda rows, classes: step_of(name, (rows, classes))


def kce(rows, classes):
    _, probs, labels = predictions(rows, classes)
    return lambda: fastcal.metrics.kce(probs, labels)


def ece(rows, classes):
    logits, probs, labels = predictions(rows, classes)
    scores = probs if classes == 2 else logits
    return lambda: fastcal.metrics.ece(scores, labels, from_logits=classes > 2)


def temperature(rows, classes):
    logits, _, labels = predictions(rows, classes)
    return lambda: fastcal.calibrate(logits, labels, "temperature", from_logits=True).temperature_


def accumulate(logits, labels, **options):
    accumulator = fastcal.metrics.Accumulator(**options)
    accumulator.update(logits, labels)
    return accumulator


def on_tokens(function, **options):
    def job(rows, classes):
        logits, labels = token_logits(rows, classes)
        return lambda: function(logits, labels, from_logits=True, **options)

    return job


def through_layer(name, backward):
    def job(rows, classes):
        inputs, loss = last_layer(rows, 256, classes), layer_losses()[name]
        return lambda: loss(*inputs).backward() if backward else loss(*inputs)

    return job


# Each takes a size, makes the data and gives the call.
JOBS = {name: op(name) for name in ("ald_probs", "ald_nll", "smmd_loss")}
JOBS |= {"kce": kce, "ece": ece, "temperature": temperature}
JOBS |= {
    "token_ece": on_tokens(fastcal.metrics.ece),
    "token_update": on_tokens(accumulate),
    "token_temperature": on_tokens(fastcal.calibrate, method="temperature"),
    "token_auto": on_tokens(fastcal.calibrate, random_state=0),
    "layer_forward": through_layer("fastcal", False),
    "layer_both": through_layer("fastcal", True),
    "layer_eager": through_layer("eager", True),
}


def added(name, rows, classes):
    """Runs this script."""
    return float(subprocess.check_output([sys.executable, __file__, name, str(rows), str(classes)]))


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(job, rows, classes):
    with fastcal.backend("native"):
        job(64, classes)()  # loads the code
        call = job(rows, classes)
        ctypes.CDLL(None).malloc_trim(0)  # or the call could reuse what making the data freed
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        before = megabytes("VmRSS")
        call()
    print(f"{megabytes('VmHWM') - before:.1f}")


if __name__ == "__main__":
    main(JOBS[sys.argv[1]], *map(int, sys.argv[2:]))
