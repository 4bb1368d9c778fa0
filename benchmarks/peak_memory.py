"""Prints the megabytes that a call adds to a fresh Linux process.

Usage: python benchmarks/peak_memory.py ald_probs|ald_nll|smmd_loss|kce|ece|temperature ROWS CLASSES
"""

import ctypes
import re
import sys
from pathlib import Path

from workloads import predictions, step_of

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


# Each takes a size, makes the data and gives the call.
JOBS = {name: op(name) for name in ("ald_probs", "ald_nll", "smmd_loss")}
JOBS |= {"kce": kce, "ece": ece, "temperature": temperature}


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
