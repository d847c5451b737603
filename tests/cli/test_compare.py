import csv

import pytest

from experiments import compare, sine
from kernmeta import InputError, KernmetaError, methods
from kernmeta.cli import comparing, running
from tests.helpers import TINY


def broken(encoder, classify):
    return methods.common_mean()._replace(objective=lambda *_: 1 / 0)


def read(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_failures_are_shown_the_rest_are_paired_and_finished_runs_are_reused(tmp_path, monkeypatch):
    names = "common_mean,metaoptnet_rr,protonet,tests.cli.test_compare:broken"
    flags = [*TINY, f"--methods={names}", "--seeds=0,1", "--workers=2", f"--output_dir={tmp_path}"]
    with pytest.raises(KernmetaError, match="2 of 4 entries failed"):
        compare.main(flags)
    first, second, unsuitable, faulty = rows = read(tmp_path / "table.csv")
    assert float(second["difference"]) == pytest.approx(
        float(second["mean"]) - float(first["mean"])
    )
    assert (first["published"], first["seeds"]) == ("4.58", "2")
    assert "needs classes" in unsuitable["failure"]
    assert "ZeroDivisionError" in faulty["failure"]
    assert "failed" in (tmp_path / "table.md").read_text(encoding="utf-8")
    assert r"common\_mean" in (tmp_path / "table.tex").read_text(encoding="utf-8")
    assert {"convergence.png", "fits-1.png"} <= {path.name for path in tmp_path.iterdir()}

    alone = [
        running.run(
            sine.EXPERIMENT,
            [*TINY, "--method=common_mean", f"--seed={seed}", f"--output_dir={tmp_path}/{seed}"],
        )
        for seed in (0, 1)
    ]
    assert float(first["mean"]) == pytest.approx(sum(run.test.mean for run in alone) / 2, rel=1e-4)

    monkeypatch.setattr(comparing, "run_together", pytest.fail)
    compare.main([*flags, "--methods=common_mean,metaoptnet_rr", "--workers=1"])
    assert read(tmp_path / "table.csv") == rows[:2]


def test_a_grid_is_settled_on_validation_and_ignores_flags_that_a_method_lacks(tmp_path):
    grid = "--grid=learning_rate=0 0.03 1e38; inner_rate=1 2"
    compare.main([*TINY, "--methods=common_mean", grid, f"--output_dir={tmp_path}"])
    *sound, diverged = read(tmp_path / "validation.csv")
    assert (len(sound), diverged["validation"]) == (2, "")
    best = min(sound, key=lambda row: float(row["validation"]))
    assert read(tmp_path / "table.csv")[0]["trial"] == best["trial"]


def test_the_posters_flag_file_names_its_whole_table():
    chosen, _ = compare.parse(["--preset=paper"])
    cells = comparing.cells(chosen.settings.split(";"), chosen.methods, [0], "", [])
    assert len(cells) == 36
    assert all(cell.experiment.published(cell.trials[""][0]) for cell in cells)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--settings=sign", "'sign'.*Choose from: .*sale, sine"),
        ("--methods=metaprox,mamel", "'mamel'"),
        ("--stepz=1", "'--stepz'"),
        ("--seed=1", "--seeds"),
        ("--grid=strength", "'strength'"),
        ("--methods=", "at least one"),
    ],
)
def test_a_wrong_flag_stops_everything_before_training(flag, words, tmp_path):
    with pytest.raises(InputError, match=words):
        compare.main([flag, f"--output_dir={tmp_path}"])
    assert not list(tmp_path.iterdir())
