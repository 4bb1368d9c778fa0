"""Sample files, and a way to run the command in this process."""

import contextlib
import csv
import dataclasses
import io
import shlex

import numpy as np
from scipy.special import softmax

from fastcal._cli import main, parse
from fastcal._cli._labelled import Labelled

PETS = ["cat", "big dog", "bird"]
_random = np.random.default_rng(0)
LOGITS = 3 * _random.normal(size=(120, 3))
PROBS = softmax(LOGITS, axis=1)
LABELS = np.array([_random.choice(3, p=row) for row in softmax(LOGITS / 1.5, axis=1)])
NAMES = np.array(PETS)[LABELS]
GUESSES = PROBS.argmax(1)
# One class against the rest.
CHANCE, HAPPENED = PROBS[:, 0], (LABELS == 0).astype(int)


def per_class(pattern, names=PETS, values=PROBS):
    return {pattern.format(name): column for name, column in zip(names, values.T, strict=True)}


def as_csv(columns, delimiter=",", **dialect):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n", **dialect)
    writer.writerow(columns)
    writer.writerows(zip(*(np.asarray(c).tolist() for c in columns.values()), strict=True))
    return text.getvalue()


def write(content, name="in.csv"):
    """Into the working folder, which each test has to itself."""
    content = as_csv(content) if isinstance(content, dict) else content
    with open(name, "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return name


def rows_of(name, encoding="utf-8", **dialect):
    with open(name, newline="", encoding=encoding) as file:
        return list(csv.DictReader(file, **dialect))


@dataclasses.dataclass
class Result:
    status: int
    out: str
    err: str


def run(command):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(shlex.split(command))
    return Result(status, out.getvalue(), err.getvalue())


def succeed(command):
    result = run(command)
    assert result.status == 0, result.err
    return result


def refusal(command):
    """The message and the commands that it offers, which must be all that is printed."""
    result = run(command)
    assert result.status != 0
    assert result.out == ""
    assert result.err.startswith("fastcal: error: ")
    assert all(line.startswith("  fastcal ") for line in result.err.splitlines()[1:])
    assert "error: unexpected" not in result.err
    return result.err


def choices(command):
    """The flags that each offered command adds."""
    start = f"  fastcal {shlex.join(shlex.split(command))} "
    lines = refusal(command).splitlines()[1:]
    assert all(line.startswith(start) for line in lines)
    return [line.removeprefix(start) for line in lines]


def read(name, flags=""):
    """What report and fit are given."""
    options = parse(["report", name, *shlex.split(flags)])
    data = Labelled(options)
    data.notes = options.notes
    return data


def assert_reads(name, values=PROBS, indices=LABELS, flags="", from_logits=False):
    data = read(name, flags)
    np.testing.assert_allclose(data.values, values, rtol=1e-14, atol=1e-15)
    np.testing.assert_array_equal(data.indices, indices)
    assert (data.scale == "logits") == from_logits
    return data
