"""The Lasso's path, on real data and at its worst: python -m experiments.lasso_path

The real path is that of the diabetes data (Efron, Hastie, Johnstone and Tibshirani 2004). The worst
case is Mairal and Yu's, whose approximate paths are then counted against the tolerance.
"""

import dataclasses

import numpy as np

from kernmeta.cli import summaries
from kernmeta.cli.flags import option
from kernmeta.errors import require
from kernmeta.reports import plots
from kernmeta.sparse import lasso, lasso_path


@dataclasses.dataclass(frozen=True)
class Flags(summaries.Flags):
    columns: int = option(8, "The largest worst case.", minimum=1, below=12)
    tols: tuple[float, ...] = option((0.3, 0.1, 0.01, 0.001), "Gaps.", minimum=1e-8, below=1)


def work(flags: Flags) -> summaries.Report:
    diabetes = require("sklearn.datasets", "tables").load_diabetes()
    real = lasso_path(diabetes.data, diabetes.target - diabetes.target.mean())
    sizes = np.arange(1, flags.columns + 1)
    cases = [lasso.worst_case(p) for p in sizes.tolist()]
    paths, expected = [lasso_path(*case) for case in cases], (3**sizes + 1) // 2
    segments = [len(path.penalties) for path in paths]
    approximate = [len(lasso_path(*cases[-1], tol=tol).penalties) for tol in flags.tols]

    figure, panels = plots.panels(4, columns=2)
    norms = np.abs(real.weights).sum(axis=1)
    curves = {
        name: (norms, w) for name, w in zip(diabetes.feature_names, real.weights.T, strict=True)
    }
    plots.lines(panels[0], curves, xlabel="l1 norm", ylabel="weight", title="diabetes")
    worst = paths[min(4, len(paths) - 1)].weights
    curves = {f"w{j}": (np.arange(len(w)), w / np.abs(w).max()) for j, w in enumerate(worst.T, 1)}
    plots.lines(panels[1], curves, xlabel="kink", ylabel="scaled weight", title="a worst case")
    counts = {"found": (sizes, segments), "(3^p + 1) / 2": (sizes, expected)}
    plots.lines(panels[2], counts, xlabel="columns", ylabel="segments", yscale="log")
    steps = {"approximate": (flags.tols, approximate)}
    steps["exact"] = flags.tols, segments[-1:] * len(flags.tols)
    plots.lines(panels[3], steps, xlabel="tol", ylabel="segments", xscale="log", yscale="log")

    table: list = [["columns", "tol", "segments", "(3^p + 1) / 2"]]
    table += zip(sizes.tolist(), [0] * len(sizes), segments, expected.tolist(), strict=True)
    table += [[flags.columns, *pair, None] for pair in zip(flags.tols, approximate, strict=True)]
    details = {"segments": segments, "approximate_segments": approximate}
    headline = "homotopy", "segments", segments[-1], len(cases), sum(segments)
    return summaries.Report(*headline, table, {"paths": figure}, details)


STUDY = summaries.Study(__file__, __doc__, Flags, work)

if __name__ == "__main__":
    STUDY.main()
