"""An input file, whose format is told by its content."""

import codecs
import contextlib
import dataclasses
import gzip
import io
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
from typing import IO, Any

_SIGNATURES = {
    "npz": rb"PK\x03\x04|PK\x05\x06",
    "parquet": rb"PAR1\x15",
    "npy": rb"\x93NUMPY",
    "safetensors": rb'(?s)..[^\0]?\0{5,6}\{"',
}
_REFUSED = {
    rb"\x80[\x02-\x05]|(?s:PK.{28,200}\.pkl)": "this is a pickle, and fastcal never unpickles. "
    "Save it as CSV, .npz or .safetensors",
    rb"\xd0\xcf\x11\xe0|(?s:PK.{28}mimetype)": "save this workbook as .xlsx or as CSV",
    rb"(?i)(\s*%.*\n)*\s*@relation": "this is ARFF. Open it in Weka's viewer and save it as CSV",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "of compressed files only .gz is read. Unpack it first",
}
# zipfile raises the last for flags that it does not know.
_DAMAGE = gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError


@dataclasses.dataclass
class Source:
    name: str
    path: str
    options: Namespace
    notes: list[str]

    def __post_init__(self) -> None:
        with open(self.path, "rb") as file:
            self.is_gzipped = file.read(2) == b"\x1f\x8b"
        with self.open() as file:
            head = file.read(1 << 16)
        # This is UTF-8, -16 or -32. Bytes of any other encoding pass through as they are.
        self.encoding = codecs.lookup(self.options.encoding or json.detect_encoding(head)).name
        start = self.start = head.decode(self.encoding, "replace").removeprefix("\ufeff")
        self.line_end = next(iter(re.findall("\r\n?|\n", start)), "\n")
        is_json = re.match(r'\s*(\[\s*)?\{\s*"', start) or re.search(r"\.(nd)?jsonl?$", self.name)
        formats = (name for name, signature in _SIGNATURES.items() if re.match(signature, head))
        self.format = next(formats, "jsonl" if is_json and "{" in start else "csv")
        for signature, message in _REFUSED.items():
            if re.match(signature, head) and self.format != "safetensors":
                raise ValueError(message)
        if self.format == "npz":
            with self.open() as file, zipfile.ZipFile(file) as archive:
                self.check_size(sum(member.file_size for member in archive.infolist()))
                self.format = "xlsx" if "xl/workbook.xml" in archive.namelist() else "npz"
        if not start.strip():
            raise ValueError("it is empty")

    def open(self) -> Any:
        return (gzip.open if self.is_gzipped else open)(self.path, "rb")

    def open_text(self) -> IO[str]:
        errors = "strict" if self.options.encoding else "surrogateescape"
        return io.TextIOWrapper(self.open(), self.encoding, errors, newline="")

    def check_size(self, size: int | None = None) -> None:
        """Refuse to hold more bytes than the limit. Without a size, the file's own is measured."""
        limit = int(self.options.max_size * 1e6)
        if size is None:
            with self.open() as file:
                size = file.seek(limit) + len(file.read(1))
        if size > limit:
            raise ValueError(
                f"it is past the limit of {limit / 1e6:,g} MB once unpacked. Take a sample of its "
                "rows, or raise --max-size if there is memory to spare"
            )


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Make the errors inside say which file they are about."""
    name = "standard input" if path == "-" else path
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"{name} is damaged: {error}") from error
    except ValueError as error:
        error.args = (f"{name}: {error}",)
        raise


@contextlib.contextmanager
def open_source(path: str, options: Namespace, notes: list[str]) -> Iterator[Source]:
    with naming(path), contextlib.ExitStack() as stack:
        name = path
        if path == "-" or not os.path.isfile(path):  # A pipe can be read only once.
            pipe = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            copy = stack.enter_context(tempfile.NamedTemporaryFile())
            shutil.copyfileobj(pipe, copy)
            copy.flush()
            path = copy.name
        yield Source(name, path, options, notes)
