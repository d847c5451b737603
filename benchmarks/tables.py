"""Times fitting and predicting on tables: python -m benchmarks.tables

The table is generated unless one is named. Nothing is cached, so a cold time includes compilation.
"""

import dataclasses
from collections.abc import Sequence
from functools import partial

import numpy as np

from benchmarks import contests, harness
from benchmarks.contests import Contest
from kernmeta.cli import command
from kernmeta.cli.flags import option
from kernmeta.errors import exiting_without

with exiting_without("tables"):
    import pandas as pd

    from kernmeta.models import FewShotRegressor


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


def fitting(frame: pd.DataFrame, model: FewShotRegressor) -> Contest:
    return Contest(partial(model.fit, frame.iloc[:, 1:-1], frame.iloc[:, -1], frame.iloc[:, 0]))


def small_model() -> FewShotRegressor:
    """For generated tables. How long it was trained does not change what it costs to use."""
    return fitting(generated(500, 20), FewShotRegressor(steps=1)).ours()


def serving(frame: pd.DataFrame, model: FewShotRegressor) -> Contest:
    """Each group has from 0 to 40 labelled rows, and up to 10 to predict."""
    group, x, y = frame.iloc[:, 0], frame.iloc[:, 1:-1], frame.iloc[:, -1]
    place, shots = group.groupby(group).cumcount(), (pd.factorize(group)[0] + 5) % 41
    known, asked = place < shots, (place >= shots) & (place < shots + 10)
    support, query = [x[known], y[known], group[known]], [x[asked], group[asked]]
    if group.nunique() == 1:
        del support[2], query[1]
    return Contest(lambda: model.adapt(*support).predict(*query), early=False)


def main(arguments: Sequence[str]) -> None:
    flags = command.parse(Flags, __doc__, arguments)
    frame = pd.read_csv(flags.table) if flags.table else generated(flags.rows, flags.groups)
    model, group = FewShotRegressor(steps=flags.steps), frame.iloc[:, 0]
    print(f"{len(frame):,} rows in {group.nunique():,} groups.")
    cases = {
        "fit": partial(fitting, frame, model),
        "adapt and predict, every group": partial(serving, frame, model),
        "adapt and predict, one group": partial(serving, frame[group == group.iloc[0]], model),
    }
    rows = [{"case": name, **contests.hold(build, flags.seconds)} for name, build in cases.items()]
    contests.report("tables", flags, rows)


if __name__ == "__main__":
    command.execute(main)
