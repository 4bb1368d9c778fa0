"""Compares the CPU seconds of whole calls with those of another checkout, taking turns.

Usage: python benchmarks/against_checkout.py OTHER [WORD...]

Both checkouts must have their extension built in place. Words pick the jobs whose names hold one.
Jobs on a network's outputs run only if FASTCAL_DATA is set.
"""

import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

ROUNDS, LEAST_SECONDS = 3, 0.2
UNIFORM = "nearly uniform"

# The function, its options, and the rows and classes. A loss runs forward and backward.
JOBS = [
    ("report", {}, 10_000, 100),
    ("report", {}, 1_000_000, 2),
    ("report", {}, 1000, 2),
    ("ece", {}, 10_000_000, 2),
    ("ece", {"from_logits": True}, 10_000, 10),
    ("ece", {"from_logits": True}, 10_000, 100),
    ("ece", {"from_logits": True}, 50_000, 1000),
    ("auc", {}, 10_000, 100),
    ("kce", {}, 8192, 10),
    ("kce", {}, 1_000_000, 2),
    ("smmd_loss", {}, 128, 10),
    ("smmd_loss", {}, 4096, 10),
    ("smmd_loss", {}, 4096, 100),
    ("smmd_loss", {}, 4096, 1000),
    ("smmd_loss", {"rows": UNIFORM}, 4096, 100),
    ("smmd_loss", {"rows": "cifar10_vgg19bn"}, 4096, 10),
    ("smmd_loss", {"rows": "cifar100_vgg19bn"}, 4096, 100),
    ("smmd_loss", {"rows": "imagenet_nips17_resnet18"}, 1000, 1000),
    ("evaluate", {}, 10_000, 100),
    ("evaluate", {}, 1_000_000, 2),
    ("calibration_test", {}, 10_000, 100),
    ("calibrate", {"method": "temperature", "from_logits": True}, 128, 10),
    ("calibrate", {"method": "temperature", "from_logits": True}, 10_000, 10),
    ("calibrate", {"method": "temperature", "from_logits": True}, 50_000, 1000),
    ("calibrate", {"method": "structured_vector"}, 5000, 10),
    ("calibrate", {"method": "structured_vector"}, 5000, 100),
    ("calibrate", {"method": "structured_matrix"}, 5000, 10),
    ("calibrate", {"method": "structured_matrix"}, 5000, 100),
    ("calibrate", {"method": "brenier", "random_state": 0}, 2000, 10),
    ("calibrate", {"method": "auto", "random_state": 0}, 5000, 10),
    ("calibrate", {"method": "auto", "random_state": 0}, 100_000, 2),
]


def serve():
    """Times the job of each number that it reads, with whichever fastcal is on the path."""
    import numpy as np
    import torch
    from workloads import both_passes, op_inputs, predictions

    import fastcal

    def loss_inputs(source, rows, classes):
        probs, labels = op_inputs("smmd_loss", (rows, classes))
        if source == UNIFORM:
            probs = (0.05 * torch.randn(rows, classes)).softmax(1)
        elif source:
            arrays = np.load(Path(os.environ["FASTCAL_DATA"]) / "predictions" / f"{source}.npz")
            probs = torch.tensor(arrays["logits"][:rows]).softmax(1)
            labels = torch.tensor(arrays["labels"][:rows]).long()
        return [probs.requires_grad_(), labels]

    def call_of(name, options, rows, classes):
        if name == "smmd_loss":
            return both_passes(fastcal.smmd_loss, loss_inputs(options.get("rows"), rows, classes))
        logits, probs, labels = predictions(rows, classes)
        function = getattr(fastcal.metrics, name, None) or getattr(fastcal, name)
        return partial(function, logits if "from_logits" in options else probs, labels, **options)

    if not fastcal.build_info()["native"]:
        sys.exit(f"{Path(fastcal.__file__).parents[1]} has no built extension")
    for line in sys.stdin:
        name, options, rows, classes = JOBS[int(line)]
        call_of(name, options, 128, min(classes, 10))()  # loads the code
        call, times = call_of(name, options, rows, classes), []
        while sum(times) < LEAST_SECONDS:
            began = time.process_time()
            call()
            times.append(time.process_time() - began)
        print(statistics.median(times), flush=True)


def main(other, *words):
    def start(checkout):
        path = {"PYTHONPATH": str(Path(checkout).resolve())}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, __file__], env=os.environ | path, **pipes)

    def seconds(server, job):
        print(job, file=server.stdin, flush=True)
        return float(server.stdout.readline())

    with start(Path(__file__).parents[1]) as ours, start(other) as theirs:
        print(f"{'':48} {'ms here':>9} {'ms there':>9}  Ratio")
        for job, (name, options, rows, classes) in enumerate(JOBS):
            title = f"{options.get('method', name)} {rows} x {classes}"
            if source := options.get("rows"):
                title += f", {source}"
                if source != UNIFORM and not os.environ.get("FASTCAL_DATA"):
                    continue
            if not words or any(word in title for word in words):
                turns = [(seconds(ours, job), seconds(theirs, job)) for _ in range(ROUNDS)]
                here, there = map(statistics.median, zip(*turns, strict=True))
                print(f"{title:48} {1e3 * here:9.2f} {1e3 * there:9.2f} {here / there:6.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else serve()
