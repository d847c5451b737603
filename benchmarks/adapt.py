"""Times MetaProx's adaptation to many rows, from NumPy input: python -m benchmarks.adapt"""

import dataclasses
import multiprocessing
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import numpy as np

from benchmarks import harness
from benchmarks.harness import Row
from kernmeta import Episode, Examples, KernmetaError, encoders, methods
from kernmeta.cli import command
from kernmeta.cli.flags import option
from kernmeta.kernels import KERNELS
from kernmeta.reports import plots, tables


@dataclasses.dataclass(frozen=True)
class Flags(harness.Flags):
    rows: tuple[int, ...] = option((100_000, 1_000_000), "Sizes of the support.", minimum=10)
    features: int = option(100, "Of each row.", minimum=1)
    kernel: str = option("linear", "Which.", choices=KERNELS)


def measure(flags: Flags, rows: int, classes: int) -> Row:
    """Runs in a new process, so that its peak of memory is its own."""
    rng, before = np.random.default_rng(0), harness.peak_gigabytes()
    x = rng.standard_normal((rows, flags.features), np.float32)
    y: Any = x @ rng.standard_normal((flags.features, classes), np.float32) / flags.features**0.5
    y += rng.standard_normal(y.shape, np.float32)
    support = Examples._make(
        [x, np.float32(y == y.max(1, keepdims=True)) if classes > 1 else y, None]
    )
    learner = methods.metaprox(encoders.identity(), classify=classes > 1, kernel=flags.kernel)
    few = jax.tree.map(lambda a: a[:10], support)
    variables, seconds = learner.init(key := jax.random.key(0), Episode(few, few)), []
    for _ in range(2):
        began = time.perf_counter()
        if not learner.adapt(*variables, support, key)[1].converged:
            raise KernmetaError(f"Adapting to {rows:,} rows did not converge.")
        seconds.append(time.perf_counter() - began)
    row: Row = {"rows": rows, "outputs": classes, "first call, s": seconds[0], "s": seconds[1]}
    return row | {"memory over the data's": (harness.peak_gigabytes() - before) * 1e9 / x.nbytes}


def main(arguments: Sequence[str]) -> None:
    flags = command.parse(Flags, __doc__, arguments)
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        rows = [pool.submit(measure, flags, n, c).result() for c in (1, 3) for n in flags.rows]
    print(tables.markdown([list(rows[0]), *(list(row.values()) for row in rows)]))
    times = {f"{row['rows']:,} rows, {row['outputs']} outputs": row["s"] for row in rows}
    harness.write("adapt", flags, {"rows": rows}, plots.dots("seconds", times))


if __name__ == "__main__":
    command.execute(main)
