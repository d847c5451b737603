"""Times MetaProx's adaptation to many rows, from NumPy input: python -m benchmarks.adapt"""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from benchmarks import contests, harness
from benchmarks.contests import Contest
from kernmeta import Episode, Examples, KernmetaError, encoders, methods
from kernmeta.cli import command
from kernmeta.cli.flags import option
from kernmeta.kernels import KERNELS


@dataclasses.dataclass(frozen=True)
class Flags(harness.Flags):
    rows: tuple[int, ...] = option((100_000, 1_000_000), "Sizes of the support.", minimum=10)
    features: int = option(100, "Of each row.", minimum=1)
    kernel: str = option("linear", "Which.", choices=KERNELS)


def contest(flags: Flags, rows: int, classes: int) -> Contest:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, flags.features), np.float32)
    y: Any = x @ rng.standard_normal((flags.features, classes), np.float32) / flags.features**0.5
    y += rng.standard_normal(y.shape, np.float32)
    support = Examples._make(
        [x, np.float32(y == y.max(1, keepdims=True)) if classes > 1 else y, None]
    )
    learner = methods.metaprox(encoders.identity(), classify=classes > 1, kernel=flags.kernel)
    few = jax.tree.map(lambda a: a[:10], support)
    variables = learner.init(key := jax.random.key(0), Episode(few, few))

    def adapt() -> None:
        if not learner.adapt(*variables, support, key)[1].converged:
            raise KernmetaError(f"Adapting to {rows:,} rows did not converge.")

    return Contest(adapt)


def main(arguments: Sequence[str]) -> None:
    flags = command.parse(Flags, __doc__, arguments)
    rows = [
        {"case": f"{loss}, {n:,} rows", "data, MB": 4e-6 * n * flags.features}
        | contests.apart(partial(contest, flags, n, classes), flags.seconds)
        for loss, classes in [("square", 1), ("softmax", 3)]
        for n in flags.rows
    ]
    contests.report("adapt", flags, rows, "data, MB")


if __name__ == "__main__":
    command.execute(main)
