"""A fitted table: from a user's columns, groups and times to an ensemble, and back."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from kernmeta import storage
from kernmeta.datasets import cells
from kernmeta.errors import InputError, at_least
from kernmeta.models import batches, ensemble
from kernmeta.models.batches import Supports
from kernmeta.models.calibration import Calibration
from kernmeta.models.columns import Column, Columns, as_frame, check_size
from kernmeta.models.ensemble import Ensemble, Votes
from kernmeta.models.targets import Target, as_column, refuse_copies

MIN_GROUPS = 8


class Labelled(NamedTuple):
    """Checked training rows. `group` numbers their groups in order of name."""

    frame: pd.DataFrame
    y: pd.Series
    group: Int[np.ndarray, " n"]
    time: np.ndarray | None
    classify: bool
    group_name: str
    time_name: str

    def take(self, rows: np.ndarray) -> "Labelled":
        return self._replace(
            frame=self.frame.iloc[rows],
            y=self.y.iloc[rows],
            group=np.unique(self.group[rows], return_inverse=True)[1],
            time=None if self.time is None else self.time[rows],
        )


def labelled(table: Any, y: Any, groups: Any, time: Any, classify: bool) -> Labelled:
    """Checks what `fit` is given, and keeps the rows that have a target."""
    frame = as_frame(table)
    check_size(*frame.shape)
    y, groups = as_column(y, "y", len(frame)), as_column(groups, "groups", len(frame))
    known = ~cells.blank(y) if classify else ~np.isnan(cells.numbers(y))
    frame = cells.typed_frame(frame)
    group = _group_numbers(groups)[0]
    time = _time_column(frame, group, time)
    rows = Labelled(frame, y, group, None, classify, str(groups.name), "")
    if time is not None:
        rows = rows._replace(time=_times(time, known), time_name=str(time.name))
    rows = rows if known.all() else rows.take(np.flatnonzero(known))
    # A group teaches only if it has a row to predict from another.
    moments = pd.Series(np.arange(len(rows.y)) if rows.time is None else rows.time)
    usable = int((moments.groupby(rows.group).nunique() > 1).sum())
    if usable < MIN_GROUPS:
        rule = "" if time is None else f" at different values of {time.name!r}"
        raise InputError(
            f"Too few groups: {groups.name!r} has {usable} with two or more labelled rows{rule}, "
            f"and fitting needs {MIN_GROUPS}. Add groups, or check that it is the right column."
        )
    refuse_copies(rows.frame, rows.y, classify)
    return rows


def _group_numbers(groups: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    numbers, names = cells.distinct(groups)
    if "" in names[:1]:
        raise InputError(
            f"Row {groups.index[np.argmin(numbers)]} has no group in {groups.name!r}. Fill it in, "
            "or leave the row out."
        )
    return numbers, names


def _time_column(frame: pd.DataFrame, group: np.ndarray, time: Any) -> pd.Series | None:
    """The given time or else the table's own, for rows that are dated are not interchangeable."""
    if time is not None:
        return None if time is False else as_column(time, "time", len(frame))
    dated = [
        column
        for _, column in frame.items()
        if column.dtype.kind == "M" and column.groupby(group).nunique().max() > 1
    ]
    if dated[1:]:
        raise InputError(
            f"The columns {', '.join(repr(column.name) for column in dated)} hold dates. Say which "
            "orders the rows (time=, or --time), or that none does (time=False, or --shuffle)."
        )
    return dated[0] if dated else None


def _times(time: pd.Series, known: np.ndarray) -> np.ndarray:
    typed = cells.typed(time)
    if isinstance(typed.dtype, pd.CategoricalDtype):
        typed = cells.ranks(time)
    if (missing := typed.isna().to_numpy() & known).any():
        cells.refuse(time, missing, "which orders the rows. Fill it in, or leave the row out")
    return typed.to_numpy()


@dataclasses.dataclass(frozen=True)
class TableModel:
    """Everything needed to predict. `groups` numbers those that `support` has rows for."""

    columns: Columns
    target: Target
    ensemble: Ensemble
    group_name: str
    time_name: str
    support: Supports
    groups: Mapping[str, int] | None = None

    @classmethod
    def fit(cls, rows: Labelled, steps: int, seed: int, classes: Sequence = ()) -> "TableModel":
        """Learns from these rows alone. `classes` may list some that they lack."""
        at_least(1, steps=steps)
        at_least(0, seed=seed)
        columns = Columns.learn(rows.frame)
        target = Target("", classes=classes) if classes else Target.learn(rows.y, rows.classify)
        x, y = columns.encode(rows.frame), target.encode(rows.y)[0]
        fitted = ensemble.fit(x, y, rows.group, rows.time, steps, seed)
        none = batches.supports(x[:0], y[:0], rows.group[:0], 1)
        return cls(columns, target, fitted, rows.group_name, rows.time_name, none)

    @property
    def classes(self) -> Any:
        return self.target.classes

    def adapt(self, table: Any, y: Any, groups: Any) -> "TableModel":
        x = self.columns.encode(table)
        y, known = self.target.encode(as_column(y, "y", len(x)))
        owner, names, numbers = np.zeros(len(x), int), np.array(["the support"]), None
        if groups is not None:
            owner, names = _group_numbers(as_column(groups, "groups", len(x)))
            numbers = {name: number for number, name in enumerate(names)}
        # One more group, with no rows, stands for every group that is not named here.
        support = batches.supports(x[known], y[known], owner[known], len(names) + 1)
        return dataclasses.replace(self, support=support, groups=numbers)

    def vote(self, table: Any, groups: Any) -> Votes:
        x = self.columns.encode(table)
        owner = np.zeros(len(x), int)
        if groups is None and len(self.groups or ()) > 1:
            raise InputError("This model was adapted to several groups, so give groups= too.")
        if groups is not None and self.groups is None and self.support.counts[0]:
            raise InputError("This model was adapted without groups=. Give it to both, or neither.")
        if groups is not None and self.groups is not None:
            numbers, names = _group_numbers(as_column(groups, "groups", len(x)))
            owner = np.array([self.groups.get(n, len(self.groups)) for n in names], int)[numbers]
        return ensemble.vote(self.ensemble.params, self.support, x, owner)

    def values(self, votes: Votes) -> Float[np.ndarray, " m"]:
        return self.target.mean + self.target.scale * self.ensemble.predict(votes)[:, 0]

    def interval(self, votes: Votes, level: float) -> tuple[np.ndarray, np.ndarray]:
        centre = self.values(votes)
        margin = self.target.scale * self.ensemble.margin(votes, level)[:, 0]
        return centre - margin, centre + margin

    def probabilities(self, table: Any, groups: Any) -> Float[np.ndarray, "m c"]:
        return self.ensemble.predict(self.vote(table, groups))

    scores = probabilities

    def saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Arrays and JSON values, for `restore`."""
        return {"ensemble": self.ensemble, "support": self.support}, {
            "columns": [rule._asdict() for rule in self.columns.rules],
            "target": self.target._asdict(),
            "group": self.group_name,
            "time": self.time_name,
            "groups": self.groups,
        }

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any]) -> "TableModel":
        columns = Columns(tuple(Column(**rule) for rule in facts["columns"]))
        target = Target(**facts["target"])
        params = storage.under("ensemble/params", arrays)
        like = ensemble.template(
            columns.width, len(target.classes) or 1, len(params["mixed/strength"])
        )
        fitted = Ensemble(
            jax.device_put(storage.unflatten(like, params)),
            Calibration(**storage.under("ensemble/calibration", arrays)),
        )
        support = Supports(**storage.under("support", arrays))
        return cls(columns, target, fitted, facts["group"], facts["time"], support, facts["groups"])
