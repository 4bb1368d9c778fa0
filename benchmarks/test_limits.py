"""How near the kernels come to the machine's limits, and how they scale with threads and rows."""

import functools
import sys

import figures
import pytest
import torch
from peak_memory import JOBS, added
from workloads import both_passes, op_inputs, size, step_of

import fastcal

LONG = pytest.mark.long


@pytest.mark.parametrize("shape", [(4096, 100), (4096, 1000), (40960, 1000)], ids=str)
def test_share_of_copy_bandwidth(race, shape):
    """Both passes read three parameters. One writes the result; one reads one and writes three."""
    source = torch.randn(shape[0] * shape[1] * 11 // 2)
    steps = {"copying its bytes": functools.partial(source.clone().copy_, source)}
    work = f"`ald_probs` {size(*shape)}"
    race("limits", work, step_of("ald_probs", shape), steps, dict.fromkeys(steps, 0.6))


@pytest.mark.parametrize("classes", [10, 100, 1000])
def test_share_of_matrix_product_rate(race, classes):
    """A pair takes a multiplication per class for its term, and two for the gradient."""
    inputs = op_inputs("smmd_loss", (4096, classes))
    loss = functools.partial(fastcal.smmd_loss, bandwidth=fastcal.median_bandwidth(inputs[0]))
    side = round((3 * classes * 4096 * 4095 / 2) ** (1 / 3) / 16) * 16
    square = torch.randn(side, side)
    tall = torch.randn(round(3 * classes * 4096 * 4095 / 2 / side**2), side)
    steps = {"`torch.mm` of as many products": functools.partial(torch.mm, tall, square)}
    work = f"Pair sum {size(4096, classes)}"
    race("limits", work, both_passes(loss, inputs), steps, dict.fromkeys(steps, 0.6))


def on_threads(threads, call):
    def run():
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            return call()
        finally:
            torch.set_num_threads(before)

    return run


@pytest.mark.parametrize(
    ("name", "rows", "classes"),
    [
        ("ald_probs", 65536, 10),
        ("ald_probs", 4096, 1000),
        ("ald_nll", 4096, 1000),
        ("smmd_loss", 4096, 10),
        ("smmd_loss", 4096, 100),
        ("ece", 50000, 1000),
        ("temperature", 50000, 1000),
    ],
)
def test_two_threads(race, name, rows, classes):
    one, two = (on_threads(threads, JOBS[name](rows, classes)) for threads in (1, 2))
    torch.testing.assert_close(one(), two())
    race(
        "threads", f"`{name}` {size(rows, classes)}", two, {"one thread": one}, {"one thread": 1.7}
    )


# With the usual rows, and how many times the work that ten times as many are.
GROWTH = [
    ("ald_probs", 4096, 100, 10),
    ("ald_probs", 4096, 1000, 10),
    ("ald_nll", 4096, 100, 10),
    ("smmd_loss", 4096, 2, 13),
    ("smmd_loss", 4096, 10, 100),
    ("smmd_loss", 4096, 100, 100),
    ("kce", 100_000, 2, 12),
    ("kce", 5000, 10, 100),
    ("ece", 1_000_000, 2, 10),
    ("ece", 5000, 1000, 10),
    ("temperature", 5000, 1000, 10),
]


@pytest.mark.parametrize(
    ("name", "rows", "classes", "work"),
    [pytest.param(*job, marks=[LONG] * (job[3] == 100)) for job in GROWTH],
)
def test_time_at_ten_times_the_rows(race, name, rows, classes, work):
    usual, large = JOBS[name](rows, classes), JOBS[name](10 * rows, classes)
    title = f"`{name}` {size(10 * rows, classes)}, {work} times the work"
    race("growth", title, large, {"times the time": usual})


@LONG
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_at_ten_times_the_rows(benchmark, other_tables):
    def measure():
        return [
            [f"`{name}` {size(rows, classes)}"]
            + [f"{added(name, times * rows, classes):.0f}" for times in (1, 10)]
            for name, rows, classes, _ in GROWTH
        ]

    header = ["Work", "MB added", "At ten times the rows"]
    other_tables["memory"] = figures.markdown(header, benchmark.pedantic(measure, rounds=1))
