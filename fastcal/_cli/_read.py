"""Opens a predictions file, whose format is told by its content."""

import codecs
import gzip
import io
import json
import os
import re
import sys
import zlib
from argparse import Namespace

from fastcal._cli._arrays import read_npz, read_parquet
from fastcal._cli._delimited import read_delimited
from fastcal._cli._json import read_json
from fastcal._cli._table import Table, TextStyle

_REFUSED = {
    rb"\x80[\x02-\x05]": "this is a pickle, and fastcal never unpickles. Save it as CSV or .npz",
    rb"\x93NUMPY": "an .npy file holds one array. Use numpy.savez(file, probs=..., labels=...)",
    rb"\xd0\xcf\x11\xe0": "this is a spreadsheet's workbook. Save the sheet as CSV",
    rb'(?s).{8}\{"__metadata__"': "this is a saved model or calibrator, not a file of predictions",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "of compressed files only .gz is read. Unpack it first",
}


class _Limit:
    def __init__(self, megabytes: float) -> None:
        self.bytes = int(megabytes * 1e6)

    def check(self, size: int, state: str = " once unpacked") -> None:
        if size > self.bytes:
            raise ValueError(
                f"the file is too large: it is past the limit of {self.bytes / 1e6:,g} MB{state}. "
                "Take a sample of its rows, or raise --max-size if there is memory to spare"
            )

    def read(self, file: io.BufferedIOBase, state: str = "") -> bytes:
        content = io.BytesIO()
        while block := file.read(1 << 24):
            self.check(content.tell() + len(block), state)
            content.write(block)
        return content.getvalue()


def _read_bytes(path: str, limit: _Limit) -> bytes:
    if path == "-":
        data = limit.read(sys.stdin.buffer)  # type: ignore[arg-type]
    else:
        with open(path, "rb") as file:
            limit.check(os.fstat(file.fileno()).st_size, "")
            data = limit.read(file)
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        return limit.read(gzip.GzipFile(fileobj=io.BytesIO(data)), " once unpacked")
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise ValueError(f"the .gz file is damaged: {error}") from None


def _read_text(data: bytes, encoding: str | None, says_json: bool) -> Table:
    # UTF-8, -16 or -32. Bytes of any other encoding are kept as they are: see `check_decoded`.
    chosen = codecs.lookup(encoding or json.detect_encoding(data)).name
    try:
        text = data.decode(chosen, "strict" if encoding else "surrogateescape")
    except UnicodeError as error:
        raise ValueError(f"the file is not {chosen} text ({error}). Check --encoding") from None
    text = text.removeprefix("\ufeff")
    if not text or text.isspace():
        raise ValueError("the file is empty")
    if len(re.findall("[\0-\x08]", text[:2000])) > 10:
        raise ValueError("the file is not CSV, TSV, JSON Lines, .npz or Parquet")
    line_end = re.search("\r\n?|\n", text)
    style = TextStyle(chosen, line_end[0] if line_end else "\n")
    is_json = re.match(r'\s*(\[\s*)?\{\s*"', text) or (says_json and re.search(r"[{\[]", text))
    return read_json(text, style) if is_json else read_delimited(text, style)


def read_table(options: Namespace) -> Table:
    path, limit = options.file, _Limit(options.max_size)
    data = _read_bytes(path, limit)
    for start, message in _REFUSED.items():
        if re.match(start, data):
            raise ValueError(message)
    if data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        wanted = [*(options.scores or ()), *(options.label or ())]
        table = read_npz(data, limit.check, wanted)
    elif data.startswith(b"PAR1\x15") or (data.startswith(b"PAR1") and data.endswith(b"PAR1")):
        table = read_parquet(data, limit.check)
    else:
        says_json = re.search(r"\.(jsonl?|ndjson)(\.gz)?$", path.lower()) is not None
        table = _read_text(data, options.encoding, says_json)
    if not len(table):
        raise ValueError("the file has no rows")
    return table
