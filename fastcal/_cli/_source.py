"""An input file, whose format is told by its content."""

import contextlib
import gzip
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

_SIGNATURES = {
    "safetensors": rb'(?s)..[^\0]?\0{5,6}\{"',
    "npz": rb"PK\x03\x04|PK\x05\x06",
    "parquet": rb"PAR1\x15",
    "npy": rb"\x93NUMPY",
}
_REFUSED = {
    rb"(?s)\x80[\x02-\x05][^\0]|PK.{28,200}\.pkl": "fastcal never unpickles. Save it as .npz",
    rb"(?s)\xd0\xcf\x11\xe0|PK.{28}mimetype": "save this workbook as .xlsx or as CSV",
    rb"(?i)(%.*\n|\s)*@relation": "this is ARFF. Open it in Weka's viewer and save it as CSV",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "of compressed files only .gz is read. Unpack it first",
}


class Source:
    def __init__(self, name: str, path: str, options: Namespace) -> None:
        self.name, self.path, self.options = name, path, options
        with open(path, "rb") as file:
            self.open: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
        with self.open(path, "rb") as file:
            head = file.read(1 << 16)
        # This is UTF-8, -16 or -32. Bytes of any other encoding pass through as they are.
        self.encoding = options.encoding or json.detect_encoding(head)
        self.start = head.decode(self.encoding, "replace").removeprefix("\ufeff")
        if not self.start.strip():
            raise ValueError("it is empty")
        for signature, message in _REFUSED.items():
            if re.match(signature, head):
                raise ValueError(message)
        is_json = re.match(r'\s*(\[\s*)?\{\s*"', self.start) or re.search(r"\.(nd)?jsonl?$", name)
        formats = (name for name, signature in _SIGNATURES.items() if re.match(signature, head))
        self.format = next(formats, "jsonl" if is_json and "{" in self.start else "csv")
        if self.format == "npz":
            with self.open(path, "rb") as file, zipfile.ZipFile(file) as archive:
                self.check_size(sum(member.file_size for member in archive.infolist()))
                self.format = "xlsx" if "xl/workbook.xml" in archive.namelist() else "npz"

    def open_text(self) -> Any:
        errors = "strict" if self.options.encoding else "surrogateescape"
        return self.open(self.path, "rt", encoding=self.encoding, errors=errors, newline="")

    def check_size(self, size: int = 0) -> None:
        """Refuse the file if it, or the size that it will take in memory, is past the limit."""
        limit = int(self.options.max_size * 1e6)
        with self.open(self.path, "rb") as file:
            if max(size, file.seek(limit) + len(file.read(1))) > limit:
                advice = "Take a sample of its rows, or raise --max-size"
                raise ValueError(f"it is past the limit of {limit / 1e6:,g} MB unpacked. {advice}")


@contextlib.contextmanager
def open_source(name: str, options: Namespace) -> Iterator[Source]:
    """Open a file or a pipe, and make the errors inside say which they are about."""
    shown = "standard input" if name == "-" else name
    try:
        if name != "-" and os.path.isfile(name):
            yield Source(name, name, options)
            return
        with tempfile.NamedTemporaryFile() as copy:  # A pipe can be read only once.
            with sys.stdin.buffer if name == "-" else open(name, "rb") as pipe:
                shutil.copyfileobj(pipe, copy)
            copy.flush()
            yield Source(name, copy.name, options)
    except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{shown} is damaged: {error}") from error
    except ValueError as error:
        error.args = (f"{shown}: {error}",)
        raise
