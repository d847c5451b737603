"""Sale: weekly sales of 811 products for a year (James Tan, UCI Machine Learning Repository)."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from kernmeta.datasets.files import Source
from kernmeta.errors import InputError

SOURCE = Source(
    folder="sales_weekly",
    name="Sales_Transactions_Dataset_Weekly.csv",
    url="https://archive.ics.uci.edu/ml/machine-learning-databases/00396/"
    "Sales_Transactions_Dataset_Weekly.csv",
    checksum="sha256:6f939a928c04820bc291a6184f4f1d0be694b8de58d949e808852804f25969c3",
)
PRODUCTS, WEEKS = 811, 52
_COLUMNS = [f"{prefix}{week}" for prefix in ("w", "normalized ") for week in range(WEEKS)]
_MAX_BYTES = 2**23  # The published file has about 300 kB.


class Sales(NamedTuple):
    """Units sold, and the file's scaling of them by each product's range over the whole year."""

    counts: Float[np.ndarray, "811 52"]
    normalized: Float[np.ndarray, "811 52"]


def read_sales(data_dir: str | Path | None = None) -> Sales:
    """Reads `<data_dir>/sales_weekly/`, or downloads the file. Products come in order of code."""
    path = SOURCE.locate(data_dir)
    try:
        return _parse(path)
    except (ValueError, csv.Error, OSError) as error:
        raise InputError(
            f"{path} is not the Sale file: {error}. Replace it with {SOURCE.url}."
        ) from error


def _parse(path: Path) -> Sales:
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"it is larger than {_MAX_BYTES:,} bytes")
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    start = next((i for i, line in enumerate(lines) if "product_code" in line.lower()), None)
    if start is None:
        raise ValueError("no line has the column Product_Code")
    delimiter = max(",;\t|", key=lines[start].count)
    header, *rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    names = [name.strip().lower() for name in header]
    if missing := [name for name in ["product_code", *_COLUMNS] if name not in names]:
        raise ValueError(f"it has no column {missing[0].capitalize()!r}")

    products = {}
    for number, row in enumerate(rows, start + 2):
        cells = dict(zip(names, (cell.strip() for cell in row), strict=False))
        if any(cells.values()):
            code = cells.get("product_code", "")
            if code in products:
                raise ValueError(f"line {number} repeats the product {code!r}")
            products[code] = _product(cells, number)
    if len(products) != PRODUCTS:
        raise ValueError(f"it has {len(products)} products, not {PRODUCTS}")
    ordered = [products[code] for code in sorted(products, key=lambda code: (len(code), code))]
    return Sales(*np.stack(ordered, axis=1).astype(np.float32))


def _product(cells: dict[str, str], line: int) -> Float[np.ndarray, "2 52"]:
    for name in _COLUMNS:
        if not re.fullmatch(r"\d{0,9}[.,]?\d{1,20}([eE][-+]?\d\d?)?", cell := cells.get(name, "")):
            raise ValueError(f"line {line} has {cell[:20]!r} in the column {name.capitalize()!r}")
    values = np.reshape([float(cells[name].replace(",", ".")) for name in _COLUMNS], (2, WEEKS))
    # The file says everything twice, which exposes a changed digit where a checksum cannot be
    # used: a copy saved from a spreadsheet has other bytes.
    counts, normalized = values
    if np.abs((counts - counts.min()) / max(np.ptp(counts), 1) - normalized).max() > 0.0051:
        raise ValueError(f"on line {line}, the counts and their normalized values disagree")
    return values
