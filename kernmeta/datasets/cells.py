"""What a column's cells mean: numbers, dates or categories, however people spell them.

An error names the row by its label in the column's index.
"""

import collections
import datetime
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from kernmeta.errors import InputError

NUMBER, DATE, CATEGORY = "number", "date", "category"

# These mean "missing" among numbers and dates. Among names they are names.
_MISSING = ["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "?", "."]
_ORNAMENT = "[$€£¥₹%'’ \u00a0\u202f]"  # noqa: RUF001
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR_LAST = r"^(\d\d?)([-/.] ?)(\d\d?)[-/.] ?(\d{4}|\d\d)\b"
_DATE = (
    rf"(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d{{4}}-[01]\d$|\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{{4}}|\d\d)\b"
    rf"|(?:[a-z]+,? )?(?:\d\d?(?:st|nd|rd|th|\.)?[- ]?)?{_MONTH}\.?[- ]?\d.*\d)"
)


class Style(NamedTuple):
    """Settles ambiguous cells: the `decimal` mark, and whether `dates` are "dmy" or "mdy"."""

    decimal: str = "."
    dates: str = ""


_PLAIN = Style()


def key(name: Any) -> str:
    """A column's name, regardless of case and spacing."""
    return " ".join(text(str(name)).split()).casefold()


def places(wanted: Iterable[str], present: Sequence[Any], where: str = "The table") -> list[int]:
    """Where each wanted column is, regardless of order, case and spacing."""
    exact, loose = collections.defaultdict(list), collections.defaultdict(list)
    for place, name in enumerate(present):
        exact[str(name)].append(place)
        loose[key(name)].append(place)
    found = []
    for name in wanted:
        matches = exact.get(name) or loose.get(key(name))
        if not matches:
            listed = ", ".join(map(str, present[:30])) + ", ..." * (len(present) > 30)
            raise InputError(f"{where} has no column {name!r}. Its columns are: {listed}.")
        if matches[1:]:
            raise InputError(f"{where} has {len(matches)} columns named {name!r}. Rename them.")
        found += matches
    return found


def text(value: Any) -> str:
    """A cell as a name. A whole number reads alike as 7, 7.0 and "7"; a missing cell is empty."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())  # An accent has two spellings.
    if pd.isna(value):
        return ""
    if isinstance(value, datetime.date):
        return str(value).removesuffix(" 00:00:00")
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if whole else value)


def names(column: Any) -> tuple[np.ndarray, list[str]]:
    """Each cell's place in a list of names, which may repeat, and that list."""
    if len(column) <= 64:  # Quicker than pandas can start.
        return np.arange(len(column)), [text(value) for value in column.tolist()]
    codes, values = pd.factorize(column, use_na_sentinel=False)
    return codes, [text(value) for value in values.tolist()]


def distinct(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's place among the sorted names, and those. A missing cell's name is empty."""
    codes, found = names(column)
    unique, places = np.unique(np.array(found, object), return_inverse=True)
    return places[codes], unique


def blank(column: Any) -> np.ndarray:
    """Which cells are empty."""
    codes, found = names(column)
    return np.array([not name for name in found], bool)[codes]


def lookup(column: Any, known: Sequence[str]) -> np.ndarray:
    """Each cell's place in `known`, or -1. Case counts only where it tells names apart."""
    exact = {name: place for place, name in enumerate(known)}
    loose = {key(name): place for name, place in exact.items()}
    codes, found = names(column)
    return np.array([exact.get(n, loose.get(key(n), -1)) for n in found], int)[codes]


def _spellings(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Parsing each spelling once is what makes a long column quick. Missing cells become empty."""
    codes, found = pd.factorize(column, use_na_sentinel=False)
    if not isinstance(found.dtype, pd.StringDtype):
        found = [text(value) for value in found.tolist()]
    words = pd.Series(found, dtype="str").fillna("").str.strip().str.lower()
    if (foreign := ~words.str.isascii()).any():  # Full-width digits, and those of other scripts.
        words[foreign] = words[foreign].str.replace(r"\d", lambda m: str(int(m[0])), regex=True)
    return codes, words.mask(words.isin(_MISSING), "")


def _pattern(decimal: str) -> str:
    point, comma = (r"\.", ",") if decimal == "." else (",", r"\.")
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{comma}\d{{2,3}})*{comma}\d{{3}})"
    return rf"[-+]?(?:{whole}(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d+)?"


def _bare(words: pd.Series) -> pd.Series:
    words = words.str.replace(_ORNAMENT, "", regex=True).str.replace("\u2212", "-")
    return words.str.replace(r"^\((.+)\)$", r"-\1", regex=True)


def decimal_mark(columns: Iterable[pd.Series]) -> str:
    """The mark that more of the cells can only be read with; empty if none tells."""
    lead = 0
    for column in columns:
        words = _bare(_spellings(column.iloc[:5000])[1])
        lead += words.str.fullmatch(_pattern(".")).sum() - words.str.fullmatch(_pattern(",")).sum()
    return "." if lead > 0 else "," if lead < 0 else ""


def kind(column: pd.Series) -> str:
    """What most of a column is. A few stray words among numbers are for `numbers` to refuse."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "b":
        return CATEGORY
    if column.dtype.kind in "iufM":
        return DATE if column.dtype.kind == "M" else NUMBER
    codes, words = _spellings(column.iloc[:: len(column) // 20_000 + 1])
    counts = np.bincount(codes, minlength=len(words)) * (words != "").to_numpy()

    def most(fits: pd.Series) -> bool:
        # "0, 1, 2, 3+" are categories, and a hundred different numbers are not.
        return counts[fits].sum() >= 0.8 * counts.sum() or fits.sum() > max(20, len(words) / 2)

    if counts.any() and most(words.str.match(_DATE)):
        return DATE
    numeric = _bare(words).str.fullmatch(f"{_pattern('.')}|{_pattern(',')}")
    codes_only = words[numeric].str.fullmatch(r"\d+").all() and words.str.match(r"0\d").any()
    return NUMBER if most(numeric) and not codes_only else CATEGORY


def refuse(column: pd.Series, bad: np.ndarray, cause: str) -> NoReturn:
    row = int(np.argmax(bad))
    raise InputError(
        f"Row {column.index[row]} has {text(column.iloc[row])[:40]!r} in the column "
        f"{column.name!r}, {cause}."
    )


def numbers(column: pd.Series, style: Style = _PLAIN) -> np.ndarray:
    """Floats, with NaN for missing cells."""
    if column.dtype.kind in "biuf":
        values = np.asarray(column.array, float)
    else:
        codes, words = _spellings(column)
        bare, mark = _bare(words), style.decimal or "."
        fits = bare.str.fullmatch(_pattern(mark))
        if not style.decimal and (unsure := fits & bare.str.contains("[.,]")).any():
            cause = "where the mark may be decimal or of thousands. Give --decimal=. or --decimal=,"
            refuse(column, unsure.to_numpy()[codes], cause + " to say which")
        if (bad := ~fits & (words != "")).any():
            cause = (
                "which holds numbers. Correct or empty that cell, or make the column categorical"
            )
            refuse(column, bad.to_numpy()[codes], cause)
        plain = bare.str.replace("," if mark == "." else ".", "").str.replace(",", ".")
        parsed = plain.mask(~fits).astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
        values = (parsed / np.where(words.str.endswith("%"), 100, 1))[codes]
    if (huge := np.abs(values) > 1e100).any():
        refuse(column, huge, "which is infinite or too large. Correct or empty that cell")
    return values


def dates(column: pd.Series, style: Style = _PLAIN) -> np.ndarray:
    """Times, with NaT for missing cells. One with a time zone is moved to UTC."""
    if column.dtype.kind == "M":
        return column.to_numpy("datetime64[s]")
    codes, words = _spellings(column)
    parts = words.str.extract(_YEAR_LAST)
    first, second, order = parts[0].astype(float), parts[2].astype(float), style.dates
    if not order:
        dotted = parts[1].str.startswith(".").any()  # No country puts the month first with dots.
        order = "dmy" if dotted or (first > 12).any() else "mdy" if (second > 12).any() else ""
    if not order and (unsure := (first - second).abs() > 0).any():
        cause = "where the day or the month may be first. Write dates as 2024-12-31, or give "
        refuse(column, unsure.to_numpy()[codes], cause + "--dates=dmy or --dates=mdy")
    # Years go first, or the parser would swap a day and a month that do not fit the order.
    iso = r"\4-\3-\1" if order == "dmy" else r"\4-\1-\3"
    spelled = words.str.replace(_YEAR_LAST, lambda match: _with_century(match, iso), regex=True)
    spelled = spelled.where(words.str.match(_DATE)).str.upper()
    with warnings.catch_warnings(action="ignore"):
        parsed = pd.to_datetime(spelled, format="mixed", errors="coerce", utc=True)
    if (bad := parsed.isna() & (words != "")).any():
        refuse(column, bad.to_numpy()[codes], "which holds dates. Correct or empty that cell")
    return parsed.to_numpy("datetime64[s]")[codes]


def _with_century(match: re.Match, template: str) -> str:
    year = match[4]
    return ("" if len(year) == 4 else "20" if year < "69" else "19") + match.expand(template)


def typed(column: pd.Series, wanted: str = "", style: Style = _PLAIN) -> pd.Series:
    """The column as floats, times or categories: the `wanted` kind, or else what it looks like."""
    wanted = wanted or kind(column)
    if wanted == CATEGORY:
        codes, found = names(column)
        values: Any = pd.Categorical([name or None for name in found])[codes]
    else:
        values = (numbers if wanted == NUMBER else dates)(column, style)
    return pd.Series(values, column.index, name=column.name)


def typed_frame(
    frame: pd.DataFrame, kinds: Sequence[str] = (), style: Style = _PLAIN
) -> pd.DataFrame:
    """`typed`, for each column."""
    pairs = zip(frame.items(), kinds or [""] * frame.shape[1], strict=True)
    columns = [typed(column, wanted, style).array for (_, column), wanted in pairs]
    result = pd.DataFrame(dict(enumerate(columns)), frame.index, copy=False)
    return result.set_axis(frame.columns, axis=1)


def ranks(column: pd.Series) -> pd.Series:
    """The order of periods such as "2024-W07", "2024Q3", "week 9" or "007", which start largest."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        return column.cat.codes.where(column.notna())
    codes, words = _spellings(column)
    shapes = words.str.replace(r"\d+", "0", regex=True)
    single = words.str.fullmatch(r"\D*\d+\D*|\D*\d{4}(?:\D+\d+)+")
    if (bad := (words != "") & (~single | (shapes != shapes.max()))).any():
        refuse(column, bad.to_numpy()[codes], "which must hold numbers or dates to order the rows")
    keys = words.map(lambda word: ".".join(part.zfill(20) for part in re.findall(r"\d+", word)))
    return pd.Series(keys.where(words != "").rank().to_numpy()[codes])
