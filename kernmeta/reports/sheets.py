"""Writes a table as CSV, TSV, Parquet or Excel. In a spreadsheet, its text stays text."""

import io
from pathlib import Path

import pandas as pd

from kernmeta import storage
from kernmeta.datasets import cells
from kernmeta.errors import InputError, require
from kernmeta.reports.tables import FORMULA

SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
_EXCEL_ROWS, _EXCEL_CHARACTERS = 2**20 - 1, 2**15 - 1


def delimited(frame: pd.DataFrame, delimiter: str = ",", decimal: str = ".") -> str:
    """An apostrophe goes before text that a spreadsheet would run, but not before a number."""

    def guarded(column: pd.Series) -> pd.Series:
        if column.dtype.kind != "O":
            return column
        words = column.map(cells.text) if column.dtype != "str" else column
        words = words.astype("str")
        runs = words.str.match(FORMULA) & ~words.str.fullmatch(r"[-+]?[\d., ]*([eE][-+]?\d+)?%?")
        return words.mask(runs, "'" + words[runs])

    safe = pd.concat([guarded(column) for _, column in frame.items()], axis=1)
    header = guarded(pd.Series(frame.columns, dtype="str")).tolist()
    # With both characters in the line's end, a cell that holds either one is quoted.
    return safe.to_csv(
        sep=delimiter, decimal=decimal, header=header, index=False, lineterminator="\r\n"
    )


def write(path: Path, frame: pd.DataFrame, delimiter: str = ",", decimal: str = ".") -> None:
    """The suffix chooses the format."""
    suffix, buffer = path.suffix.lower(), io.BytesIO()
    if suffix == ".parquet":
        _uniform(frame).to_parquet(buffer, index=False)
    elif suffix == ".xlsx":
        _excel(frame, buffer)
    else:
        text = delimited(frame, "\t" if suffix == ".tsv" else delimiter, decimal)
        # Without the mark, Excel misreads anything but ASCII.
        buffer.write(text.encode("utf-8" if text.isascii() else "utf-8-sig"))
    storage.write(path, buffer.getvalue())


def _uniform(frame: pd.DataFrame) -> pd.DataFrame:
    """Parquet needs one type in a column, and a name only once."""
    if frame.columns.has_duplicates:
        raise InputError("Two columns share a name, which Parquet forbids. Write CSV or Excel.")
    mixed = [n for n, column in frame.items() if "mixed" in pd.api.types.infer_dtype(column)]
    return frame.assign(**{name: frame[name].map(cells.text) for name in mixed})


def _excel(frame: pd.DataFrame, buffer: io.BytesIO) -> None:
    if len(frame) > _EXCEL_ROWS:
        raise InputError(
            f"Excel holds {_EXCEL_ROWS:,} rows, not {len(frame):,}. Write CSV instead."
        )
    options = {"remove_timezone": True, "nan_inf_to_errors": True, "constant_memory": True}
    dates = {"default_date_format": "yyyy-mm-dd hh:mm:ss"}
    with require("xlsxwriter", "tables").Workbook(buffer, options | dates) as book:
        sheet = book.add_worksheet()
        rows = frame.astype(object).where(frame.notna(), "").itertuples(index=False)
        for number, row in enumerate([frame.columns, *rows]):
            for place, cell in enumerate(row):
                if isinstance(cell, bool | int | float) or hasattr(cell, "isoformat"):
                    sheet.write(number, place, cell)
                elif len(text := str(cell)) > _EXCEL_CHARACTERS:
                    raise InputError(f"A cell of row {number} is too long for Excel. Write CSV.")
                elif text:
                    sheet.write_string(number, place, text)
