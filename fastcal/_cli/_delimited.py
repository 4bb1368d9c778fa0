"""CSV and its kin. The csv module splits rows: pandas pads short ones and keeps no line's text."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from fastcal._cli import _names
from fastcal._cli._column import number, number_list, objects
from fastcal._cli._messages import counted, listing
from fastcal._cli._source import Source
from fastcal._cli._table import Table

# In a tie the first wins. The first stands for none, and a comma may be a decimal mark.
_DELIMITERS = "\x1f\t;|, "


def _is_numeric(cell: str) -> bool:
    return pd.notna(number(cell)) or bool(number_list(cell))


class Head:
    """Where a table starts among a file's first rows: its header is the text above its numbers."""

    def __init__(self, rows: Sequence[Sequence[str]]) -> None:
        self.rows = [[cell.strip().lstrip("\ufeff") for cell in row] for row in rows]
        filled = [row for row in self.rows if any(row)]
        # Cells are counted, and not rows, so that a long preamble does not outvote a short table.
        widths = Counter(len(row) for row in filled[1:] or filled for _ in row)
        self.width = max(widths, key=widths.__getitem__, default=0)
        self.body = [row for row in filled if len(row) == self.width]
        columns = list(zip(*self.body[len(self.body) // 2 :][-10:], strict=True))
        self.numeric = {i for i, c in enumerate(columns) if 2 * sum(map(_is_numeric, c)) > len(c)}
        self.is_table = bool(self.numeric) and 2 * len(self.body) >= len(filled)
        marks = re.findall(r"(?m)^-?0([.,])\d+ ?%?$", "\n".join(map("\n".join, self.body)))
        self.decimal = "," if set(marks) == {","} else "."
        used, headers, data = sum(map(any, columns)), list[tuple[int, int, int]](), []
        for index, row in enumerate(self.rows[:50]):
            if sum(map(bool, row)) < max(used - 1, min(used, 2), 1):
                continue
            known = sum(len(cell) < 40 and bool(_names.words(cell) & _names.KNOWN) for cell in row)
            if len(row) == self.width and self._is_data(row):
                data.append(index)
            # Above an empty line, "Version,1.2" only looks like a row of two columns.
            elif not data or (known and not any(self.rows[index - 1])):
                headers.append((min(len(set(row) - {""}), self.width), known, -index))
        self.has_header = bool(headers)
        self.start = -max(headers)[2] if headers else min(data, default=0)

    def _is_data(self, row: list[str]) -> bool:
        texts = {
            i for i, c in enumerate(row) if not (_is_numeric(c) or c.lower() in _names.MISSING)
        }
        if any(number(row[i]) % 1 > 0 or number_list(row[i]) for i in self.numeric):
            return True
        # In a header such as "pet,0,1", the text is not one of its column's values.
        recurs = all(sum(other[i] == row[i] for other in self.body) > 1 for i in texts)
        return recurs and texts.isdisjoint(self.numeric)

    def names(self, notes: list[str]) -> list[str]:
        """Return the columns' names, and note what was skipped to reach them."""
        if titles := [" ".join(row).strip() for row in self.rows[: self.start] if any(row)]:
            notes.append(f"Skipped {listing(titles, 3)} above the table")
        if not self.has_header:
            notes.append("There is no header, so the columns are called column1, column2, ...")
            return [f"column{index + 1}" for index in range(self.width)]
        first, *others = self.rows[self.start]
        if first == "#" and len(others) == self.width:  # numpy.savetxt starts its header so.
            return others
        # R's write.table puts no name above its row numbers.
        numbers = [row[0] for row in self.body[:3] if len(row) == len(others) + 2 and row[-1]]
        return [""] * (numbers == ["1", "2", "3"]) + [first.removeprefix("# "), *others]


def _records(source: Source, line: int, mark: str, **dialect: Any) -> Iterator[tuple[Any, ...]]:
    """Yield the line, the cells and the text of each row, from that line on."""
    with source.open_text() as file:
        lines, copies = itertools.tee(itertools.islice(file, line - 1, None))
        spaced = (text.strip() + "\n" for text in lines) if mark == " " else lines
        reader, first = csv.reader(spaced, delimiter=mark, **dialect), line
        try:
            for cells in reader:
                texts = list(itertools.islice(copies, first + reader.line_num - line))
                rows = (
                    [text.split(mark) for text in texts]
                    if texts[1:] and "strict" in dialect
                    else []
                )
                if rows and all(len(r) == len(cells) and any(map(_is_numeric, r)) for r in rows):
                    raise csv.Error("whole rows are inside one cell")
                yield line, cells, "".join(texts).rstrip("\r\n")
                line += len(texts)
        except csv.Error as error:
            raise ValueError(f"line {line} has a stray quote ({error})") from None


def read_delimited(source: Source, block_size: float) -> Iterator[Table]:
    if sum(character < "\t" for character in source.start[:2000]) > 10:
        raise ValueError("it is not CSV, nor another format that --help lists")
    csv.field_size_limit(1 << 26)
    splits = []
    for mark in (mark for mark in _DELIMITERS if mark in source.start + "\x1f"):
        first = list(itertools.islice(_records(source, 1, mark, skipinitialspace=True), 100))
        head = Head([cells for _, cells, _ in first])
        is_split = head.width > 1 and (head.is_table or mark != " ")
        splits.append(
            ((head.is_table and head.has_header, head.is_table, is_split), mark, head, first)
        )
    _, mark, head, first = max(splits, key=lambda split: split[0])
    names, (line, _, header) = head.names(source.options.notes), first[head.start]
    is_spaced = mark == " " or header.count(mark + " ") == header.count(mark) > 0
    dialect: dict[str, Any] = {"skipinitialspace": is_spaced, "strict": True}
    try:  # Many programs write TSV with no quoting.
        all(_records(source, line, mark, **dialect) if mark == "\t" else ())
    except ValueError:
        dialect["quoting"] = csv.QUOTE_NONE
    records = itertools.islice(_records(source, line, mark, **dialect), head.has_header, None)
    header = header.lstrip("\ufeff") if names == head.rows[head.start] else ""
    mark = mark.replace("\x1f", ";" if head.decimal == "," else ",")
    width, empty = len(names), 0
    while True:
        cells, texts, size = [], {}, 0
        for line, row, text in records:
            if not "".join(row).strip():
                empty += 1
                continue
            if len(row) != width:  # A row may differ only by empty cells that have no name.
                if "".join(names[len(row) :] + row[width:]).strip():
                    found = f"line {line} has {counted(len(row), 'field')}, not {width}"
                    raise ValueError(
                        f"{found}. A delimiter in text or a decimal comma needs quotes"
                    )
                row, text = (row + [""] * width)[:width], ""
            cells += row
            texts[line] = text
            if (size := size + len(text) + 10 * width) > block_size:
                break
        if not texts:
            break
        columns = zip(names, objects(cells).reshape(-1, width).T, strict=True)
        rows = pd.Index(list(texts), name="line")
        yield Table(columns, rows, [header, *texts.values()], mark, head.decimal)
    source.options.notes += [f"Skipped {counted(empty, 'empty row')}"] if empty else []
