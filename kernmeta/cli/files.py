"""The files of the `kernmeta` command: reading inputs, and writing outputs that harm none."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from kernmeta.cli.tool import Reading
from kernmeta.datasets import cells
from kernmeta.datasets.tables import Table, read_table
from kernmeta.errors import InputError
from kernmeta.reports import sheets


def need(flags: Any, *names: str) -> None:
    """Refuses to go on without these flags."""
    if missing := [f"--{name}" for name in names if not getattr(flags, name)]:
        raise InputError(f"Give {' and '.join(missing)}. See --help.")


def note(message: str) -> None:
    """Standard output is kept for results."""
    print(message, file=sys.stderr, flush=True)


def read(path: Path, wanted: Sequence[str], flags: Reading) -> Table:
    return read_table(path, wanted, flags.sheet, flags.decimal, flags.dates)


def destination(name: str | Path, *inputs: str | Path, suffixes: Sequence[str] = ()) -> Path:
    """Checks an output's path before any work is done."""
    path = Path(name).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file's name.")
    for source in (Path(source).expanduser() for source in inputs if source and path.exists()):
        if source.exists() and any(map(source.samefile, (path, *path.resolve().parents))):
            raise InputError(f"Writing {path} would overwrite an input. Choose another name.")
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"The name {path} must end in {' or '.join(suffixes)}.")
    return path


def output(name: str, *inputs: str | Path) -> Path | None:
    """Where a table goes; None for standard output."""
    return destination(name, *inputs, suffixes=sheets.SUFFIXES) if name else None


def write(
    path: Path | None, table: Table, added: Mapping[str, Any], numeric: Sequence[str] = ()
) -> None:
    """Writes the input's cells as it spelled them, and the added columns.

    From text to a format with types, the `numeric` columns become numbers.
    """
    frame, taken = table.cells.copy(), set(map(cells.key, table.cells.columns))
    if table.delimiter and path and path.suffix.lower() in (".xlsx", ".parquet"):
        for name, column in table.select(numeric).items():
            frame[name] = cells.numbers(column, table.style)
    for name, values in added.items():
        while name in taken:  # The user's own column of that name stays.
            name = f"new_{name}"
        frame[name] = pd.Series(values).reindex(frame.index)
    decimal = table.style.decimal or ","
    dialect = (table.delimiter.replace("\t", ","), decimal) if table.delimiter else (",", ".")
    if path is None:
        sys.stdout.write(sheets.delimited(frame, *dialect))
    else:
        sheets.write(path, frame, *dialect)
        note(f"Wrote {path}.")
