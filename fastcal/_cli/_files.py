"""Checks where output may go."""

import errno
import os
import re
from pathlib import Path


def check_target(path: str, *inputs: str) -> None:
    """Before any work is done."""
    target = Path(path)
    if path == "-" or not path or (target.exists() and not target.is_file()):
        raise ValueError(f"cannot write to {path!r}: the output must be an ordinary file")
    if not target.resolve().parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "its folder does not exist", path)
    if target.exists() and any(os.path.exists(name) and target.samefile(name) for name in inputs):
        raise ValueError(f"{path} is also an input, and would be lost. Write to another file")


def check_not_table(path: str, content: str) -> None:
    """Such a name is a slip, which may cost the user a file of predictions."""
    if re.search(r"\.(csv|tsv|jsonl|ndjson|npz|parquet)(\.gz)?$", path, re.IGNORECASE):
        raise ValueError(f"{path} is named as a table, but would hold {content}")
