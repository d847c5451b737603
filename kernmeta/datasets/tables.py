"""Reads CSV, TSV, Parquet and Excel files, and keeps their cells as they are."""

import csv
import io
import itertools
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pyarrow import ArrowException, parquet

from kernmeta.datasets import cells
from kernmeta.errors import InputError, require

MAX_BYTES = 2**30
MAX_ROWS = 5_000_000
MAX_COLUMNS = 2000
MAX_CELLS = 100_000_000
EXCEL = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
_TOP = 100  # The header is among this many first rows.


class Table(NamedTuple):
    """A file's cells, indexed by the row numbers that a spreadsheet shows.

    `delimiter` is empty unless the file is text, and `style` says how to read its cells.
    """

    path: Path
    cells: pd.DataFrame
    delimiter: str
    style: cells.Style

    def select(self, names: Sequence[str]) -> pd.DataFrame:
        """These columns, regardless of order, case and spacing."""
        return self.cells.iloc[:, cells.places(names, self.cells.columns, str(self.path))]

    def column(self, name: str) -> pd.Series:
        return self.select([name]).iloc[:, 0]


def read_table(
    path: Path, wanted: Sequence[str], sheet: str = "", decimal: str = "", dates: str = ""
) -> Table:
    """Reads the table whose header has the `wanted` names. Titles and empty rows are left out."""
    delimiter, suffix = "", path.suffix.lower()
    try:
        _limit(path, "bytes", path.stat().st_size, MAX_BYTES)
        if suffix in PARQUET:
            frame = _parquet(path)
        elif suffix in EXCEL:
            frame = _excel(path, wanted, sheet)
        else:
            frame, delimiter = _delimited(path, wanted)
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as Excel.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, csv.Error, zipfile.BadZipFile, ArrowException) as error:
        raise InputError(f"Cannot read {path}: {str(error).strip().rstrip('.')}.") from error
    if not len(frame):
        raise InputError(f"{path} has no rows below its header.")
    texts = (column for _, column in frame.items() if column.dtype.kind == "O")
    # Semicolons are used where commas are decimal, so there 1.234 may well be a thousand and more.
    decimal = decimal or cells.decimal_mark(texts) or ("" if delimiter == ";" else ".")
    table = Table(path, frame, delimiter, cells.Style(decimal, dates))
    table.select(wanted)
    return table


def _limit(path: Path, what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"{path} has {count:,} {what}, and the limit is {limit:,}. Cut it down.")


def _check_size(path: Path, rows: int, columns: int) -> None:
    _limit(path, "rows", rows, MAX_ROWS)
    _limit(path, "columns", columns, MAX_COLUMNS)
    _limit(path, "cells", rows * columns, MAX_CELLS)


def _header(rows: Sequence[Sequence[Any]], wanted: Sequence[str]) -> tuple[tuple[int, int], int]:
    """The first row with most of the wanted names, or else the fullest: its merit and its place."""
    keys = set(map(cells.key, wanted))
    merits = [
        (len(keys & set(names)), sum(map(bool, names)))
        for names in ([cells.key(cell) for cell in row] for row in rows)
    ] or [(0, 0)]
    best = max(merits)
    return best, merits.index(best)


def _delimited(path: Path, wanted: Sequence[str]) -> tuple[pd.DataFrame, str]:
    content = path.read_bytes()

    def top(delimiter: str) -> list[list[str]]:
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
        rows = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        return list(itertools.islice(rows, _TOP))

    tops = {delimiter: top(delimiter) for delimiter in ",;\t|"}
    delimiter = max(tops, key=lambda mark: _header(tops[mark], wanted)[0])
    width = max(map(len, tops[delimiter]), default=0)
    if not width:
        raise InputError(f"{path} is empty.")
    _check_size(path, max(content.count(b"\n"), content.count(b"\r")), width)
    grid = pd.read_csv(
        io.BytesIO(content),
        sep=delimiter,
        names=range(width),
        dtype="str",
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        encoding="utf-8-sig",
    )
    place = _header(tops[delimiter], wanted)[1]
    beyond = (grid.iloc[place:, len(tops[delimiter][place]) :] != "").any(axis=1)
    if beyond.any():
        raise InputError(
            f"Row {beyond.idxmax() + 1} of {path} has more cells than the header. Quote "
            f"a cell that holds {delimiter!r}."
        )
    return _below(grid, place), delimiter


def _excel(path: Path, wanted: Sequence[str], sheet: str) -> pd.DataFrame:
    calamine = require("python_calamine", "tables")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        _limit(path, "bytes once unpacked", size, MAX_BYTES)
    try:
        with calamine.CalamineWorkbook.from_path(str(path)) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False)
                for name in book.sheet_names
            }
    except calamine.CalamineError as error:
        raise ValueError(f"it is damaged, locked or not a workbook ({error})") from error
    if sheet and sheet not in sheets:
        raise InputError(f"{path} has no sheet {sheet!r}. Its sheets are: {', '.join(sheets)}.")
    headers = {
        name: _header(sheets[name].to_python(skip_empty_area=False, nrows=_TOP), wanted)
        for name in ([sheet] if sheet else sheets)
    }
    name = max(headers, key=lambda name: headers[name][0])
    if (alike := [n for n, (merit, _) in headers.items() if merit[0] == len(set(wanted))])[1:]:
        raise InputError(f"The sheets {', '.join(alike)} of {path} all fit. Choose with --sheet.")
    _check_size(path, sheets[name].total_height, sheets[name].total_width)
    grid = pd.DataFrame(sheets[name].to_python(skip_empty_area=False), dtype=object)
    if grid.empty:
        raise InputError(f"{path} is empty.")
    frame = _below(grid, headers[name][1])
    return frame.mask(frame == "").infer_objects()


def _below(grid: pd.DataFrame, place: int) -> pd.DataFrame:
    """The rows under the header, without rows and unnamed columns that are empty."""
    names = [cells.text(name) for name in grid.iloc[place]]
    body = grid.iloc[place + 1 :].set_axis(grid.index[place + 1 :] + 1).set_axis(names, axis=1)
    filled = (body != "").to_numpy()
    return body.loc[filled.any(axis=1), filled.any(axis=0) | (body.columns != "")]


def _parquet(path: Path) -> pd.DataFrame:
    with parquet.ParquetFile(path) as file:
        _check_size(path, file.metadata.num_rows, file.metadata.num_columns)
        frame = file.read().to_pandas(integer_object_nulls=True)
    frame = frame.reset_index(drop=not any(frame.index.names))
    return frame.set_axis(frame.index + 1).rename(columns=str)
