"""Times convex.minimize beside scikit-learn, Cyanure and skglm: python -m benchmarks.convex

Each contender gets the loosest of its tolerances that brings it within 1e-6 of the optimum,
relatively. The problems are those of experiments.acceleration, from NumPy or SciPy input.
"""

import dataclasses
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from tqdm import tqdm

from benchmarks import contests, harness
from benchmarks.contests import Calls, Contest
from benchmarks.peers import linear
from experiments import acceleration
from kernmeta import KernmetaError, convex
from kernmeta.cli import command
from kernmeta.cli.flags import option
from kernmeta.errors import choose

_ERROR = 1e-6
_PATIENCE = 10  # A peer is given up once it takes so many times as long as kernmeta.
_GENERATED = [f"dense:{kind}" for kind in ("logistic", "multinomial", "ridge", "lasso")]


@dataclasses.dataclass(frozen=True)
class Flags(harness.Flags):
    cases: tuple[str, ...] = option(
        (*_GENERATED, "sparse:logistic", "sparse:lasso"),
        "Each is DATA:PROBLEM. The data is generated if dense or sparse, and else from --data_dir.",
    )
    rows: int = option(20_000, "Rows to generate.", minimum=10)
    data_dir: str = option("", "Holds mnist/ and libsvm/.")


def generated(rows: int, dense: bool) -> tuple[Any, np.ndarray]:
    """Five noisy classes of correlated columns, or of words with Zipf's frequencies."""
    rng = np.random.default_rng(0)
    if dense:
        x = rng.normal(size=(rows, 200)) @ (
            rng.normal(size=(200, 200)) / np.arange(1, 201)[:, None]
        )
    else:
        words = (rows ** rng.random(40 * rows)).astype(int) - 1, np.arange(0, 40 * rows + 1, 40)
        x = sparse.csr_array((np.ones(40 * rows), *(a.astype(np.int32) for a in words)))
        x.sum_duplicates()
    x = acceleration.unit_rows(x)
    scores = x @ rng.normal(size=(x.shape[1], 5))
    return x, (3 * scores / scores.std() + rng.gumbel(size=scores.shape)).argmax(axis=1)


def _loosest(fit: Callable, error: Callable, patience: float) -> tuple[Callable | None, float]:
    """The quickest call that is good enough, if any within `patience`, and its time."""

    def attempt(tol: float) -> tuple[bool, float]:
        began, w = time.perf_counter(), fit(tol)
        seconds = time.perf_counter() - began
        return error(w) <= _ERROR, seconds

    for tol in 10.0 ** -np.arange(2, 13):
        good, seconds = attempt(tol)
        if good and seconds > 6 * patience:
            break
        if good:
            looser, quicker = attempt(3 * tol)
            return (partial(fit, 3 * tol), quicker) if looser else (partial(fit, tol), seconds)
        if seconds > patience:
            break
    return None, seconds


def contest(flags: Flags, case: str) -> Contest:
    name, _, kind = case.partition(":")
    if name in ("dense", "sparse"):
        x, labels = generated(flags.rows, name == "dense")
    else:
        x, labels = acceleration.load(flags.data_dir, name)
    y = labels if kind == "multinomial" else acceleration.signs(labels)
    losses = {"logistic": "logistic", "multinomial": "multinomial", "ridge": "square", "lasso": ""}
    loss = choose("problem", kind, losses)
    problem = acceleration.settings("logistic" if loss else kind, x, y)
    problem["loss"] = loss or problem["loss"]
    best = convex.minimize(x, y, **problem, tol=_ERROR / 30)
    if not best.converged:
        raise KernmetaError(f"{case}: the optimum was not found.")
    posed = convex.problem(x, y, **problem)

    def error(w: np.ndarray) -> float:
        return posed.objective(w.T.reshape(posed.zeros().shape)) / best.objective - 1

    def ours(tol: float) -> np.ndarray:
        return np.transpose(convex.minimize(x, y, **problem, tol=tol).value)

    quickest, own = _loosest(ours, error, np.inf)
    assert quickest

    def peers() -> Calls:
        calls, record = {"kernmeta, certified": partial(ours, _ERROR)}, _PATIENCE * own + 1
        libraries = linear.sklearn, linear.skglm, linear.cyanure
        for library in (f for f in libraries if flags.finds(f.__name__)):
            for peer, fit in library(x, y, **problem):
                call, seconds = _loosest(fit, error, record)
                if call and (seconds < 2 * record or len(calls) == 1):
                    calls[peer], record = partial(call), min(seconds, record)
        return calls

    return Contest(quickest, peers)


def main(arguments: Sequence[str]) -> None:
    flags = command.parse(Flags, __doc__, arguments)
    rows = [
        {"case": case, **contests.apart(partial(contest, flags, case), flags.seconds)}
        for case in tqdm(flags.cases)
    ]
    contests.report("convex", flags, rows)


if __name__ == "__main__":
    command.execute(main)
