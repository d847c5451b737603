"""The benchmarks run and check their peers. No test looks at a time."""

import json

import numpy as np
import pytest

from benchmarks import harness, inner_solve, meta_step, unrolled
from kernmeta import KernmetaError, solve_dual
from tests.helpers import relative_error

pytestmark = pytest.mark.filterwarnings("ignore:::(torch|qpth|cvxpy|diffcp|higher|gpytorch)")


@pytest.mark.parametrize("peers", [False, True])
@pytest.mark.parametrize(
    ("module", "flags"),
    [
        (inner_solve, ["--losses=square", "--ways=3", "--shots=2"]),
        (meta_step, ["--methods=common_mean"]),
    ],
)
def test_a_benchmark_prints_plots_and_writes(module, flags, peers, tmp_path, capsys):
    if peers:
        pytest.importorskip("torch")
    module.main([*flags, f"--peers={peers}", "--seconds=0", f"--json={tmp_path}/out.json"])
    (row,) = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert row["compile_seconds"] > 0
    assert bool(row.get("speedup")) == peers
    assert "compile s" in capsys.readouterr().out
    assert (tmp_path / "out.png").exists()


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_the_unrolled_solvers_solve_the_same_problem(loss):
    gram, prior, targets, _ = (a[0] for a in inner_solve.problem(3, 4, 1))
    found = unrolled.solve(gram, prior, targets, loss=loss, strength=2.0, steps=200)
    assert (
        relative_error(found, solve_dual(gram, targets, loss=loss, strength=2.0, prior=prior).value)
        < 1e-3
    )


@pytest.mark.parametrize("wrong", [1.1, np.nan])
def test_a_peer_that_disagrees_is_not_timed(wrong):
    with pytest.raises(KernmetaError, match="differ"):
        harness.check_agreement("peer", [np.ones(3)], [np.full(3, wrong)], 0.01)
