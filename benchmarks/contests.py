"""One job, done by kernmeta and by its peers: how it is measured, and how it is reported."""

import multiprocessing
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import jax

from benchmarks import harness
from benchmarks.harness import Row
from kernmeta.cli.summaries import Clock
from kernmeta.reports import plots, tables
from kernmeta.training import devices

OURS = "kernmeta"
Calls = Mapping[str, Callable[[], Any]]


class Contest(NamedTuple):
    """Calls that do one job.

    Attributes:
        ours: kernmeta's.
        peers: Makes the others, once their answers are seen to agree with ours. A name that starts
            with "kernmeta" is timed too, but is no peer.
        steps: How many times our calls do the job, and how many times a peer's does.
        peak: The gigabytes that our first call took, if it ran in another process.
        early: Whether what was compiled in making the contest counts towards our cold time.
    """

    ours: Callable[[], Any]
    peers: Callable[[], Calls] = dict
    steps: tuple[int, int] = (1, 1)
    peak: Callable[[], float] | None = None
    early: bool = True


def hold(build: Callable[[], Contest], seconds: float) -> Row:
    """Times a job. The cold time and the memory mean most in a process of its own."""
    before = harness.peak_gigabytes()
    with warnings.catch_warnings(action="ignore"):  # Peers warn at loose tolerances.
        with Clock().running() as making:
            ours, peers, steps, peak, early = build()
        with Clock().running() as first:
            jax.block_until_ready(ours())
        compiling = early * making.compiling + first.compiling
        row: Row = {"cold_seconds": compiling + first.seconds, "compile_seconds": compiling}
        row["megabytes"] = 1e3 * (peak() if peak else harness.peak_gigabytes() - before)
        times = harness.race({OURS: ours, **peers()}, seconds)
    row["seconds"] = times = {n: t / steps[not n.startswith(OURS)] for n, t in times.items()}
    row["ratios"] = {n: t / times[OURS] for n, t in times.items() if not n.startswith(OURS)}
    row["fastest"] = min(row["ratios"], key=row["ratios"].get, default=None)
    return row | {"speedup": row["ratios"].get(row["fastest"])}


def apart(build: Callable[[], Contest], seconds: float, lanes: int = 1) -> Row:
    """On a CPU, `hold` in a new process, with up to so many devices, as the experiments have."""
    if jax.default_backend() != "cpu":  # This process holds the accelerator.
        return hold(build, seconds)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, devices.one_for_each_core, (lanes,)) as pool:
        return pool.submit(hold, build, seconds).result()


def report(name: str, flags: harness.Flags, rows: Sequence[Row], *more: str) -> None:
    """Prints, plots and writes rows from `hold`, each with its "case" and `more` of its fields."""
    header = ["case", *more, "seconds", "cold", "MB", "fastest peer", "speed-up"]
    body = (
        [*map(r.get, ("case", *more)), r["seconds"][OURS]]
        + [r[key] for key in ("cold_seconds", "megabytes", "fastest", "speedup")]
        for r in rows
    )
    print(tables.markdown([header, *body]))
    ratios = {row["case"]: row["speedup"] for row in rows if row["speedup"]}
    shown = ratios or {row["case"]: row["seconds"][OURS] for row in rows}
    figure = plots.dots("speed-up" if ratios else "seconds", shown)
    figure.set_figheight(max(figure.get_figheight(), len(shown) / 6))
    figure.axes[0].set_xscale("log")
    harness.write(name, flags, {"rows": rows}, figure)
