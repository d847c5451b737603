"""Turns a table's columns into standardised features, by rules learned from training rows."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from kernmeta.datasets import cells
from kernmeta.datasets.cells import CATEGORY, DATE, NUMBER
from kernmeta.errors import InputError

MAX_CATEGORIES = 1000
MAX_FEATURES = 2000
MAX_CELLS = 250_000_000  # Rows times features: a gigabyte of float32.
# Days. A cycle is used only if the training rows go through the whole of it.
_PERIODS = (1.0, 7.0, 3.5, 7 / 3, 365.25, 365.25 / 2)
_FURTHEST = 1e4  # Standard deviations. Beyond, float32 loses the rest of the row.


class Column(NamedTuple):
    """One column's rule.

    Attributes:
        name: As in the training table.
        kind: "number", "date" or "category".
        mean: Of a number, or of a date in days. Missing cells get it.
        scale: The standard deviation; 0 for a constant, which gives a feature of zeros.
        gaps: Whether a feature marks missing cells.
        periods: A date's cycles, in days.
        shares: Each category's share of the rows. Any other gets the average of these.
    """

    name: str
    kind: str
    mean: float = 0.0
    scale: float = 0.0
    gaps: bool = False
    periods: Sequence[float] = ()
    shares: dict[str, float] = {}  # noqa: RUF012

    @property
    def width(self) -> int:
        return len(self.shares) if self.kind == CATEGORY else 1 + self.gaps + 2 * len(self.periods)


def as_frame(table: Any) -> pd.DataFrame:
    """A data frame, from one or from an array with a row for each example."""
    if isinstance(table, pd.DataFrame):
        return table
    if np.ndim(table) != 2:
        raise InputError(f"X must have shape [rows, columns], not {np.shape(table)}.")
    return pd.DataFrame(table if isinstance(table, list) else np.asarray(table))


def _days(column: pd.Series) -> np.ndarray:
    return (cells.dates(column) - np.datetime64(0, "s")) / np.timedelta64(1, "D")


def _learn(column: pd.Series) -> Column:
    name, kind = str(column.name), cells.kind(column)
    if kind == CATEGORY:
        codes, found = cells.distinct(column)
        counts = pd.Series(np.bincount(codes), found)
        if len(counts) > MAX_CATEGORIES:
            raise InputError(
                f"The column {name!r} has {len(counts):,} categories, and the limit is "
                f"{MAX_CATEGORIES:,}. If it is an id or free text, drop it; else merge rare ones."
            )
        counts = counts[counts > 1]  # One row cannot teach what a category does.
        return Column(name, kind, shares=(counts / len(column)).to_dict())
    values = _days(column) if kind == DATE else cells.numbers(column)
    known = values[~np.isnan(values)]
    if not len(known) or not np.ptp(known):
        return Column(name, kind, gaps=0 < len(known) < len(values))
    periods = [
        period
        for period in _PERIODS * (kind == DATE)
        if np.ptp(known) >= (365 if period > 7 else 14 if period > 1 else 2)
        and np.abs(np.exp(2j * np.pi * known / period).mean()) < 0.9
    ]
    gaps = len(known) < len(values)
    return Column(name, kind, float(known.mean()), float(known.std()), gaps, periods)


@dataclasses.dataclass(frozen=True)
class Columns:
    """Every column's rule."""

    rules: tuple[Column, ...]

    @classmethod
    def learn(cls, frame: pd.DataFrame) -> "Columns":
        check_size(len(frame), frame.shape[1])
        cells.places(map(str, frame.columns), frame.columns)
        return cls(tuple(_learn(column) for _, column in frame.items()))

    @functools.cached_property
    def names(self) -> list[str]:
        return [rule.name for rule in self.rules]

    @functools.cached_property
    def _header(self) -> pd.Index:
        return pd.Index(self.names)

    @functools.cached_property
    def width(self) -> int:
        """At least 1: a table with no columns still has groups whose means differ."""
        return max(1, sum(rule.width for rule in self.rules))

    @functools.cached_property
    def _measured(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The numbers and dates: their places, means, inverse scales, and which mark gaps."""
        rows = [
            (place, rule.mean, rule.scale and 1 / rule.scale, rule.gaps)
            for place, rule in enumerate(self.rules)
            if rule.kind != CATEGORY
        ]
        place, mean, factor, gaps = np.reshape(rows, (-1, 4)).T
        return place.astype(int), mean, factor, gaps > 0

    def encode(self, table: Any) -> Float[np.ndarray, "n width"]:
        """A frame's columns are found by name, and an array's by position."""
        frame = as_frame(table)
        check_size(len(frame), self.width)
        if not isinstance(table, pd.DataFrame) or self.names[:1] == ["0"]:
            if frame.shape[1] != len(self.rules):
                raise InputError(f"X has {frame.shape[1]} columns, not {len(self.rules)}.")
        elif not frame.columns.equals(self._header):
            frame = frame.iloc[:, cells.places(self.names, frame.columns)]
        features = np.zeros((len(frame), self.width), np.float32)
        # In pieces, so that the float64 steps on the way stay small.
        piece = 2**22 // self.width
        if len(frame) > piece:
            frame = cells.typed_frame(frame, [rule.kind for rule in self.rules])
        for start in range(0, len(frame), piece):
            blocks = self._blocks(
                frame.iloc[start : start + piece] if len(frame) > piece else frame
            )
            block = np.concatenate(blocks, axis=1)
            features[start : start + piece, : block.shape[1]] = block
        return features

    def _blocks(self, frame: pd.DataFrame) -> list[np.ndarray]:
        place, mean, factor, gaps = self._measured
        values, extra = self._plain(frame), []
        if values is None:
            values = np.empty((len(frame), len(self.rules)))
            for index, (rule, (_, column)) in enumerate(
                zip(self.rules, frame.items(), strict=True)
            ):
                if rule.kind == CATEGORY:
                    extra.append(_indicators(column, rule.shares))
                    continue
                values[:, index] = _days(column) if rule.kind == DATE else cells.numbers(column)
                if rule.periods:
                    angles = 2 * np.pi * values[:, index, None] / np.array(rule.periods)
                    extra += [np.nan_to_num(wave(angles)) for wave in (np.sin, np.cos)]
            values = values[:, place]
        missing = np.isnan(values)
        standard = np.where(missing, 0, (values - mean) * factor)
        if (far := np.abs(standard) > _FURTHEST).any():
            row, index = np.argwhere(far)[0]
            cause = "which is far outside the training table's values. Correct or empty that cell"
            cells.refuse(frame.iloc[:, place[index]], np.arange(len(frame)) == row, cause)
        return [standard, missing[:, gaps], *extra]

    def _plain(self, frame: pd.DataFrame) -> np.ndarray | None:
        """A table of nothing but numbers, at once: going by column is most of a small call."""
        if all(rule.kind == NUMBER for rule in self.rules):
            values = frame.to_numpy()
            if values.dtype.kind in "iuf":
                return values.astype(float)
        return None


def _indicators(column: pd.Series, shares: dict[str, float]) -> np.ndarray:
    codes = cells.lookup(column, list(shares))
    centred = (codes[:, None] == np.arange(len(shares))) - np.array([*shares.values()])
    return np.where(codes[:, None] < 0, 0, centred)


def check_size(rows: int, features: int) -> None:
    if features > MAX_FEATURES or rows * features > MAX_CELLS:
        raise InputError(
            f"The table has {rows:,} rows of {features:,} features, with one for each category. "
            f"The limits are {MAX_FEATURES:,} features, and {MAX_CELLS:,} for rows times features. "
            "Drop some columns or rows."
        )
