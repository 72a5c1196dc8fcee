"""CSV files, read as spreadsheets and editors save them, and written so that a spreadsheet runs no formula."""

import csv
import difflib
import io
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from research.core.errors import InputError
from research.util.delimited import Table, field_name
from research.util.files import read_text, write_text

MAX_BYTES = 100_000_000
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?")  # as we write one, and so no formula
EITHER_READING = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
BY_DECIMAL_MARK = {
    ".": re.compile(r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?([eE][-+]?\d+)?"),
    ",": re.compile(r"[-+]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?([eE][-+]?\d+)?"),
}
INVISIBLE = str.maketrans({"\ufeff": "", "\u200b": "", "\u00a0": " ", "\u202f": " "})
NO_VALUE = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")


@dataclass
class Row:
    """A row's filled cells. Those of numeric columns are floats."""

    path: Path
    line: int
    cells: dict[str, Any]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.path}, line {self.line}: {error}") from error


def read_sheet(path: Path, required: Collection[str], optional: Collection[str], numeric: Collection[str]) -> list[Row]:
    text = read_text(path, MAX_BYTES)
    table = Table(lambda: io.StringIO(text), str(path), lambda name: name in required, verbatim=False)
    header = [field_name(plain_text(cell)) for cell in table.header]
    if missing := [name for name in required if name not in header]:
        raise InputError(f"{path} has no column {', '.join(missing)}. Its header must name {', '.join(required)}.")
    with Row(path, table.header_line, {}).blamed():
        _check_header(header, [*required, *optional])
    rows = []
    for line, typed in table.rows():
        cells = [plain_text(cell) for cell in typed]
        if not any(cells[1:]) and cells[0][:1] in ("", "#"):
            continue
        row = Row(path, line, {name: unguard(cell) for name, cell in zip(header, cells, strict=False) if cell})
        with row.blamed():
            if "" in row.cells:
                raise InputError(table.overflow)
            if empty := [name for name in required if name not in row.cells]:
                raise InputError(f"{empty[0]} is empty.")
        rows.append(row)
    _read_numbers(rows, numeric, table.delimiter)
    return rows


def plain_text(text: str) -> str:
    """Names that look the same are the same: no invisible characters, and accents written one way."""
    return text.strip() if text.isascii() else unicodedata.normalize("NFC", text).translate(INVISIBLE).strip()


def _check_header(header: list[str], known: list[str]) -> None:
    absent = [name for name in known if name not in header]
    for name in filter(None, header):
        if header.count(name) > 1:
            raise InputError(f"There are two columns {name!r}.")
        # Other columns are the user's own, but a misspelt one would silently take its default.
        if name not in known and (nearest := difflib.get_close_matches(name, absent, n=1, cutoff=0.8)):
            raise InputError(f"Unknown column {name!r}. The nearest is {nearest[0]!r}.")


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def _digits(cell: str) -> str:
    """Without the spaces and apostrophes that group thousands."""
    return re.sub(r"(?<=\d)[\s'’_](?=\d{3}(?!\d))", "", cell.replace("−", "-").removeprefix("'")).rstrip("% ")


def _marks(digits: str) -> list[str]:
    return [mark for mark, pattern in BY_DECIMAL_MARK.items() if pattern.fullmatch(digits)]


def _read_numbers(rows: list[Row], numeric: Collection[str], delimiter: str) -> None:
    """`1,234` alone could be read two ways, so the file's other numbers say which mark is the decimal one."""
    cells = [(row, name) for row in rows for name in numeric if name in row.cells]
    shown = {marks[0] for row, name in cells if len(marks := _marks(_digits(row.cells[name]))) == 1}
    for row, name in cells:
        cell = row.cells.pop(name)
        if cell.lower() not in NO_VALUE:
            with row.blamed():
                row.cells[name] = _number(name, cell, shown, delimiter)


def _number(name: str, cell: str, shown: set[str], delimiter: str) -> float:
    digits = _digits(cell)
    marks = _marks(digits)
    if EITHER_READING.fullmatch(digits):
        if len(shown) == 1:
            marks = list(shown)
        elif shown or "," in digits or delimiter == ";":
            whole = re.sub("[.,]", "", digits)
            raise InputError(f"{name} is {cell}, which can be read two ways. Write {whole}, or {digits}0.")
    if not marks or not re.match(r"[-+]?[.,]?\d", digits):
        raise InputError(f"{name} must be a number, not {cell!r}.")
    value = float(digits.replace("," if marks[0] == "." else ".", "").replace(",", "."))
    if not math.isfinite(value):
        raise InputError(f"{name} must be finite, not {cell!r}.")
    return value / 100 if cell.endswith("%") else value


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.10g}"
    if isinstance(value, str) and value.startswith(FORMULA_STARTS) and not NEGATIVE_NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def sheet_text(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)
    return text.getvalue()


def write_sheet(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    write_text(path, sheet_text(columns, rows))
