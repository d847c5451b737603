"""Catalyst and QuickeNing beside SVRG: python -m experiments.acceleration --data_dir=DIR

Rows have unit length and labels are -1 and 1. The problems are logistic regression with
l2 = 1/(100 n), the elastic net with that l2 and l1 = 1/n, and the Lasso with a hundredth of the l1
that gives all zeros. A solver's score is the passes that it needs to come within --tol of the
optimum, relatively.
"""

import dataclasses
import itertools
import time
from typing import Any

import numpy as np
from scipy import sparse

from kernmeta import convex, datasets
from kernmeta.cli import summaries
from kernmeta.cli.flags import option
from kernmeta.convex.rows import Rows
from kernmeta.reports import plots

DATASETS = ("a9a", "mushrooms", "news20", "mnist")
PROBLEMS = ("logistic", "elastic_net", "lasso")


@dataclasses.dataclass(frozen=True)
class Flags(summaries.Flags):
    datasets: tuple[str, ...] = option(DATASETS, "From mnist/, or else files in libsvm/.")
    problems: tuple[str, ...] = option(PROBLEMS, "Which.", choices=PROBLEMS)
    solvers: tuple[str, ...] = option(
        ("svrg", "catalyst-svrg", "quickening-svrg"), "Which.", choices=convex.SOLVERS
    )
    steps: int = option(200, "The most passes.", minimum=1)
    tol: float = option(1e-6, "The relative error to reach.", minimum=1e-9)


def load(data_dir: str, name: str) -> tuple[Any, np.ndarray]:
    """Rows of unit length, sparse if there are many columns, and labels as they come."""
    if name == "mnist":
        pixels, labels = datasets.read_mnist(data_dir)[0]
        x = pixels.reshape(len(pixels), -1).astype(float)
    else:
        x, labels = datasets.read_libsvm(data_dir, name)
        x = x.toarray() if x.shape[1] <= 1000 else x
    return unit_rows(x), np.unique(labels, return_inverse=True)[1]


def unit_rows(x: Any) -> Any:
    scale = 1 / np.sqrt(np.maximum(Rows(x).norms, 1e-300))
    if not sparse.issparse(x):
        return x * scale[:, None]
    x = sparse.csr_array(sparse.diags_array(scale) @ x)
    x.sort_indices()
    x.indices, x.indptr = sparse.safely_cast_index_arrays(x)  # Other libraries need 32 bits.
    return x


def signs(labels: np.ndarray) -> np.ndarray:
    """Odd classes against even ones."""
    return 2.0 * (labels % 2) - 1


def settings(problem: str, x: Any, y: np.ndarray) -> dict[str, Any]:
    n = len(y)
    if problem == "lasso":
        return {"loss": "square", "l1": np.abs(y @ x).max() / (100 * n)}
    loss = {"loss": "square", "l1": 1 / n} if problem == "elastic_net" else {"loss": "logistic"}
    return loss | {"l2": 1 / (100 * n)}


def trace(flags: Flags, solver: str, least: float, problem: dict[str, Any]) -> dict[str, Any]:
    """The gap and the time after each pass. The time counts the gaps, and not compilation."""
    convex.minimize(**problem, solver=solver, max_steps=1)
    found: dict[str, Any] = {"passes": None, "gap": [], "error": [], "seconds": []}

    def watch(steps: int, objective: float, gap: float) -> bool:
        now = gap, objective / least - 1, time.perf_counter() - began
        for key, value in zip(("gap", "error", "seconds"), now, strict=True):
            found[key].append(value)
        found["passes"] = steps if now[1] <= flags.tol else None
        return now[1] <= flags.tol

    began = time.perf_counter()
    options: dict[str, Any] = {"max_steps": flags.steps, "seed": flags.seed, "callback": watch}
    convex.minimize(**problem, solver=solver, tol=0, **options)
    return found


def work(flags: Flags) -> summaries.Report:
    cases = {}
    for name in flags.datasets:
        x, labels = load(flags.data_dir, name)
        for kind in flags.problems:
            problem = settings(kind, x, signs(labels))
            problem.update(x=x, y=signs(labels))
            least = convex.minimize(**problem, tol=flags.tol / 100).objective
            cases[f"{name}, {kind}"] = {s: trace(flags, s, least, problem) for s in flags.solvers}

    figures = {}
    for axis in ("passes", "seconds"):
        figures[axis], panels = plots.panels(len(cases))
        for panel, (title, runs) in zip(panels, cases.items(), strict=True):
            curves = {
                solver: (
                    run["seconds"] if axis == "seconds" else range(len(run["gap"])),
                    run["gap"],
                )
                for solver, run in runs.items()
            }
            plots.lines(
                panel, curves, xlabel=axis, ylabel="relative gap", yscale="log", title=title
            )

    def rank(run: dict[str, Any]) -> tuple[int, float]:
        return len(run["error"]), 0 if run["passes"] is not None else run["error"][-1]

    wins = {
        f"{a} beats {b}": sum(rank(runs[a]) < rank(runs[b]) for runs in cases.values())
        for a, b in itertools.permutations(flags.solvers, 2)
    }
    table: list[list] = [["passes", *flags.solvers]]
    for title, runs in cases.items():
        table.append([title, *(run["passes"] or f"over {flags.steps}" for run in runs.values())])
    beaten = (wins[f"{b} beats {a}"] for a, b in itertools.pairwise(flags.solvers))
    table.append(["cases won against the one before", None, *beaten])
    last = [len(runs[flags.solvers[-1]]["gap"]) - 1 for runs in cases.values()]
    headline = flags.solvers[-1], "passes", float(np.mean(last)), len(cases), max(last)
    return summaries.Report(*headline, table, figures, {"wins": wins, "cases": cases})


STUDY = summaries.Study(__file__, __doc__, Flags, work)

if __name__ == "__main__":
    STUDY.main()
