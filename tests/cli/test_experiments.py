import gc
import json
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from experiments import sale, sine
from kernmeta import InputError, Trained, evaluate, storage, tasks
from kernmeta.cli import command, running
from kernmeta.cli.experiment import Job
from kernmeta.training.evaluation import batches
from kernmeta.training.streams import Stream
from tests.helpers import ENVIRONMENT, TINY, python, write_sales

REQUIRED = {
    "method",
    "metric",
    "mean",
    "ci95",
    "episodes",
    "steps",
    "train_seconds",
    "compile_seconds",
    "seed",
}


def test_the_command_reports_writes_and_repeats_itself(tmp_path):
    done = python("-m", "experiments.sine", "--noisy", "--profile", *TINY, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (folder,) = tmp_path.glob("runs/sine/*")
    results = json.loads((folder / "results.json").read_text())
    assert set(results) >= REQUIRED
    assert (results["steps"], results["episodes"]) == (20, 50)
    assert all(words in done.stdout for words in ("test mse", "95% interval", "Bayes floor"))
    assert "20/20" in done.stderr
    for name in ("learning_curve.png", "fits.png"):
        assert (folder / name).read_bytes().startswith(b"\x89PNG")
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [0, 10, 20]
    assert list(folder.glob("tensorboard/plugins/profile/*/*.xplane.pb"))
    shown = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("validation")
    assert [(event.step, event.value) for event in shown] == [
        (record["step"], pytest.approx(record["validation"])) for record in map(json.loads, lines)
    ]

    again = [f"--flagfile={folder}/run.flags", f"--output_dir={tmp_path}/again"]
    assert running.run(sine.EXPERIMENT, again).summary["mean"] == results["mean"]


def test_a_killed_run_ends_as_an_unbroken_one(tmp_path):
    flags = [*TINY, "--method=common_mean", "--steps=1500", "--validation_episodes=1"]
    command = [sys.executable, "-m", "experiments.sine", *flags, f"--output_dir={tmp_path}/a"]
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(tmp_path.glob("a/checkpoint-*")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    for name in "ab":
        running.run(sine.EXPERIMENT, [*flags, f"--output_dir={tmp_path}/{name}"])
    last = (storage.load(max(tmp_path.glob(f"{name}/checkpoint-*")))[0] for name in "ab")
    jax.tree.map(np.testing.assert_array_equal, *last)


def test_a_different_run_never_overwrites_and_a_longer_one_may_extend(tmp_path):
    def run(*more):
        flags = [*TINY, "--method=common_mean", "--schedule=constant", f"--output_dir={tmp_path}"]
        return running.run(sine.EXPERIMENT, [*flags, *more]).summary

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    assert run() == run()
    assert run("--steps=25")["steps"] == 25
    for checkpoint in tmp_path.glob("checkpoint-*"):
        checkpoint.unlink()
    before = contents()
    with pytest.raises(InputError, match="noisy is False there, True here"):
        run("--steps=25", "--noisy")
    with pytest.raises(InputError, match="steps is 25 there, 20 here"):
        run()
    assert contents() == before
    (tmp_path / "results.json").write_text("[1]")
    with pytest.raises(InputError, match="is not kernmeta's"):
        run()


def test_a_lack_of_memory_and_a_half_described_cluster_name_their_flags():
    with pytest.raises(SystemExit, match=r"ran out of memory\. Lower --batch_size"):
        try:
            command.execute(lambda _: jax.numpy.zeros((2**24, 2**24)).block_until_ready())
        finally:
            gc.unfreeze()
    for flags in (["--processes=2"], ["--coordinator=127.0.0.1:1", "--process_id=1"]):
        with pytest.raises(InputError, match="--coordinator=HOST:PORT, and a --process_id below"):
            sine.EXPERIMENT.parse(flags).set_up_devices()


def test_editing_ones_own_method_makes_a_new_run(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    folders = set()
    for comment in ("# First", "# Second", "# First"):
        (tmp_path / "edited.py").write_text(f"from kernmeta.learners.methods import maml {comment}")
        folders.add(
            Job.of(sine.EXPERIMENT, sine.EXPERIMENT.parse(["--method=edited:maml"])).directory
        )
    assert len(folders) == 2


@pytest.mark.parametrize(("shots", "floor"), [(2, 0.38), (5, 0.12)])
def test_the_bayes_floor(shots, floor):
    found = evaluate(sine.BAYES, Trained(None, None), tasks.sine(shots, noisy=True), episodes=3000)
    assert found.mean == pytest.approx(floor, abs=found.ci95 + 0.005)


@pytest.mark.parametrize(("protocol", "words"), [("forecast", "is a forecast"), ("paper", "leaks")])
def test_sale_says_what_it_measures_beside_a_pooled_regression(tmp_path, capsys, protocol, words):
    write_sales(tmp_path)
    flags = [
        *TINY,
        f"--protocol={protocol}",
        f"--data_dir={tmp_path}",
        f"--output_dir={tmp_path}/out",
    ]
    result = running.run(sale.EXPERIMENT, flags).summary
    assert words in capsys.readouterr().out
    pooled = result["references"]["pooled linear regression"]
    assert pooled["difference"]["mean"] == pytest.approx(result["mean"] - pooled["mean"], abs=1e-6)

    study = sale.study(sale.EXPERIMENT.parse(flags))
    assert [len(part.data[0]) / len(study.train.data[0]) for part in study[1:3]] == [
        100 / 600,
        111 / 600,
    ]
    seen = [batch.query for batch, _ in batches(study.train, 10_000, 1, Stream.TRAINING)]
    x, y = (np.concatenate([rows[i] for rows in seen]) for i in (0, 1))
    model = LinearRegression().fit(x.reshape(-1, 5), y.ravel())
    x, y = (np.asarray(a[:50]) for a in next(batches(study.test, 50, 0, Stream.TEST))[0].query[:2])
    expected = np.mean((model.predict(x.reshape(-1, 5)) - y.ravel()) ** 2)
    assert pooled["mean"] == pytest.approx(expected, rel=0.01)
