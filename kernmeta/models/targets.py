"""What is to be predicted, values or classes, and the check that no column gives it away."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from kernmeta.datasets import cells
from kernmeta.errors import InputError

MAX_TABLE_CLASSES = 50
_COPY = 0.99995  # A correlation that only rounding keeps from 1.


def as_column(values: Any, name: str, rows: int) -> pd.Series:
    """One value a row, under its own name if it has one."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if not isinstance(values, pd.Series):
        if np.shape(values)[1:] not in ((), (1,)) or not np.ndim(values):
            raise InputError(f"{name} must hold one value a row, not {values!r:.60}.")
        values = pd.Series(values if isinstance(values, list) else np.ravel(values), name=name)
    if len(values) != rows:
        raise InputError(f"{name} has {len(values):,} rows, but X has {rows:,}.")
    return values if values.name is not None else values.rename(name)


def classes_of(column: pd.Series) -> tuple[np.ndarray, list]:
    """Each cell's class, or -1 if it is missing, and the classes in order, as the user's values."""
    codes, names = cells.distinct(column)
    firsts = np.unique(codes, return_index=True)[1][names != ""]
    values = column.iloc[firsts].tolist()
    if all(isinstance(value, int | float) for value in values):
        order = np.argsort(values)
    else:
        values, order = names[names != ""].tolist(), np.arange(len(values))
    places = np.full(len(names), -1)
    places[names != ""] = np.argsort(order)
    return places[codes], [values[place] for place in order]


class Target(NamedTuple):
    """A column of values with its mean and scale, or one of classes."""

    name: str
    mean: float = 0.0
    scale: float = 1.0
    classes: Sequence[Any] = ()

    @classmethod
    def learn(cls, column: pd.Series, classify: bool) -> "Target":
        name = str(column.name)
        if classify:
            classes = classes_of(column)[1]
            if not 2 <= len(classes) <= MAX_TABLE_CLASSES:
                raise InputError(
                    f"The target {name!r} has {len(classes):,} classes, and a table needs from 2 "
                    f"to {MAX_TABLE_CLASSES}. Check that it is the right column."
                )
            return cls(name, classes=classes)
        values = cells.numbers(column)
        if not np.nanmin(values, initial=np.inf) < np.nanmax(values, initial=-np.inf):
            raise InputError(f"The target {name!r} never varies, so there is nothing to learn.")
        return cls(name, float(np.nanmean(values)), float(np.nanstd(values)))

    def encode(self, column: pd.Series) -> tuple[Float[np.ndarray, "n c"], Bool[np.ndarray, " n"]]:
        """Standardised values or one-hot classes, and which rows have any."""
        if not self.classes:
            y = (cells.numbers(column)[:, None] - self.mean) / self.scale
            return y.astype(np.float32), ~np.isnan(y[:, 0])
        names = [cells.text(value) for value in self.classes]
        codes = cells.lookup(column, [*names, ""])
        if (codes < 0).any():
            cells.refuse(column, codes < 0, f"but the model's classes are {', '.join(names)}")
        return np.eye(len(names) + 1, len(names), dtype=np.float32)[codes], codes < len(names)


def refuse_copies(frame: pd.DataFrame, target: pd.Series, classify: bool) -> None:
    """A copy of the target would look perfect in training, and be missing or wrong in use."""
    rows = np.random.default_rng(0).permutation(len(frame))[:20_000]
    y = cells.distinct(target.iloc[rows])[0] if classify else cells.numbers(target.iloc[rows])
    for name, column in frame.iloc[rows].items():
        present = column.notna().to_numpy()
        a, b = column[present], y[present]
        if len(a) < 8 or not np.ptp(b):
            continue
        if classify or a.dtype.kind != "f":
            a, b = pd.factorize(a)[0], pd.factorize(b)[0]
            # Names that each occur once match anything whose values do, and mean nothing.
            copy = np.array_equal(a, b) and 2 * a.max() < len(a)
        else:
            copy = np.ptp(a) > 0 and abs(np.corrcoef(a, b)[0, 1]) > _COPY
        if copy:
            raise InputError(
                f"The column {name!r} merely copies the target {target.name!r}. Leave it out"
                f" (--drop={name})."
            )
