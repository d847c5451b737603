"""Times fitting and predicting on tables: python -m benchmarks.tables

The table is generated unless one is named. Nothing is cached, so a fit includes its compilation.
"""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import harness
from kernmeta.cli import command
from kernmeta.cli.flags import option
from kernmeta.models import FewShotRegressor
from kernmeta.reports import plots, tables


@dataclasses.dataclass(frozen=True)
class Flags(harness.Flags):
    rows: int = option(1_000_000, "Rows to generate.", minimum=100)
    groups: int = option(10_000, "Groups to generate, of uneven size.", minimum=8)
    table: str = option("", "A CSV file to use instead: the group first, and the target last.")
    steps: int = option(1000, "The most meta-steps.", minimum=1)


def generated(rows: int, groups: int) -> pd.DataFrame:
    """Ten numbers and a category, with a shared curve, and an intercept and a slope a group."""
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(0, 0.7, groups)
    group = rng.choice(groups, rows, p=sizes / sizes.sum())
    x, kind, own = (
        rng.normal(size=(rows, 10)),
        rng.integers(5, size=rows),
        rng.normal(size=(2, groups)),
    )
    y = np.sin(2 * x[:, 0]) + own[0, group] + own[1, group] * x[:, 1] + 0.3 * kind
    columns = {"group": group, **{f"x{i}": column for i, column in enumerate(x.T)}}
    columns |= {"kind": np.array(list("abcde"))[kind], "y": y + rng.normal(0, 0.3, rows)}
    return pd.DataFrame(columns)


def _once(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def main(arguments: Sequence[str]) -> None:
    flags = command.parse(Flags, __doc__, arguments)
    frame = pd.read_csv(flags.table) if flags.table else generated(flags.rows, flags.groups)
    group, x, y = frame.iloc[:, 0], frame.iloc[:, 1:-1], frame.iloc[:, -1]
    model = FewShotRegressor(steps=flags.steps)
    seconds = {"fit": _once(lambda: model.fit(x, y, group))}

    # Each group has from 0 to 40 labelled rows, and up to 10 to predict.
    place, shots = group.groupby(group).cumcount(), pd.factorize(group)[0] % 41
    known, asked = place < shots, (place >= shots) & (place < shots + 10)
    support, query = (x[known], y[known], group[known]), (x[asked], group[asked])
    few, labels, questions = x.iloc[:5], y.iloc[:5], x.iloc[5:15]
    calls = {
        "adapt and predict, every group": lambda: model.adapt(*support).predict(*query),
        "adapt and predict, one group": lambda: model.adapt(few, labels).predict(questions),
    }
    seconds |= {f"{name}, first call": _once(call) for name, call in calls.items()}
    seconds |= harness.race(calls, flags.seconds)
    peak = harness.peak_gigabytes()
    print(f"{len(frame):,} rows in {group.nunique():,} groups. Peak memory: {peak:.2f} GB.")
    print(tables.markdown([("job", "seconds"), *seconds.items()]))
    figure, (panel,) = plots.panels(1)
    figure.subplots_adjust(left=0.65)
    panel.semilogx(list(seconds.values()), list(seconds), "o")
    panel.set(xlabel="seconds")
    harness.write("tables", flags, {"seconds": seconds, "peak_gigabytes": peak}, figure)


if __name__ == "__main__":
    command.execute(main)
