"""The suite covers what users run, and reports it in order. No test looks at a time."""

import json

import pytest

from benchmarks import commands, contests, features, harness, suite
from benchmarks.contests import Contest
from kernmeta import KernmetaError
from kernmeta.cli import tool
from tests.helpers import ROOT


def test_every_experiment_and_command_is_timed():
    modules = {f"experiments.{path.stem}" for path in ROOT.glob("experiments/*.py")}
    assert modules == set(features.EXPERIMENTS)
    lines = [feature.job.split() for feature in features.COMMANDS.values()]
    assert set(tool._COMMANDS) <= {line[2] for line in lines if line[0] == "-m"}


def test_a_ratio_is_for_one_job_and_against_the_fastest_real_peer(monkeypatch):
    times = {"kernmeta": 10.0, "kernmeta, other": 1.0, "quick": 6.0, "slow": 8.0}
    monkeypatch.setattr(harness, "race", lambda calls, seconds: {n: times[n] for n in calls})
    peers = dict.fromkeys(list(times)[1:], list)
    row = contests.hold(lambda: Contest(list, lambda: peers, steps=(10, 2)), 0)
    assert (row["fastest"], row["speedup"]) == ("quick", 3.0)


def test_the_worst_ratio_comes_first_and_a_failure_loses_no_other_row(tmp_path, monkeypatch):
    speedups = {"help": None, "lasso_path": 3.0, "kmeans": 0.5}

    def apart(build, seconds, lanes):
        _, name, size, _ = build.args
        if name not in speedups:
            raise KernmetaError("It broke.")
        row = {"seconds": {"kernmeta": size + 1.0}, "cold_seconds": 1.0, "megabytes": 2.0 * size}
        return row | {"speedup": speedups[name], "fastest": "peer"}

    monkeypatch.setattr(contests, "apart", apart)
    flags = ["--only=help,fit,lasso_path,kmeans", "--sizes=usual,large"]
    with pytest.raises(KernmetaError, match="fit: It broke"):
        suite.main([*flags, f"--json={tmp_path}/out.json"])
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert [row["feature"] for row in rows] == [*["kmeans"] * 2, *["lasso_path"] * 2, "help"]
    assert rows[1]["memory growth"] == 10 and rows[3]["time growth"] == 1501 / 151


def test_a_command_is_run_in_a_process_of_its_own(tmp_path):
    suite.main(["--only=help", "--seconds=0", f"--json={tmp_path}/out.json"])
    (row,) = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert row["case"] == "help" and row["megabytes"] > 1


def test_a_command_that_fails_is_not_timed(tmp_path):
    with pytest.raises(KernmetaError, match="ZeroDivisionError"):
        commands.contest("-c 1/{n}", tmp_path, {"n": 0}).ours()
