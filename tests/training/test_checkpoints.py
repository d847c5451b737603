import os
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import optax
import pytest

from kernmeta import InputError, encoders, evaluate, methods, storage, tasks, train
from kernmeta.errors import Interrupted
from kernmeta.training.checkpoints import locked
from kernmeta.training.streams import Stream
from tests.helpers import assert_close, assert_identical, python

LEARNER, SINE = methods.metaprox(encoders.mlp((4, 2))), tasks.sine(2, 4)
run = partial(
    train,
    LEARNER,
    SINE,
    steps=900,
    validation=SINE,
    validate_every=300,
    validation_episodes=100,
    settings={"name": "a"},
)


def essence(trained):
    records = [
        {k: v for k, v in r.items() if k != "train_seconds"} for r in trained.history.records
    ]
    return trained.params, records, trained.history.best_step


def files(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.glob("checkpoint-*"))}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return run(directory=folder), folder


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole[1], tmp_path / "copy")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_the_resumed_run_is_the_unbroken_one(whole, tmp_path, number):
    handler = signal.getsignal(number)
    with pytest.raises(Interrupted, match="step 500"):
        run(directory=tmp_path, callback=lambda h: h.steps == 500 and os.kill(os.getpid(), number))
    assert signal.getsignal(number) == handler
    assert_identical(essence(run(directory=tmp_path)), essence(whole[0]))


def test_a_finished_run_repeats_without_a_step_and_keeps_two_checkpoints(whole, copy):
    again = run(directory=copy, callback=pytest.fail)
    assert_identical(again.params, whole[0].params)
    assert again.history == whole[0].history
    assert list(files(copy)) == [f"checkpoint-000000{step}.safetensors" for step in (600, 900)]


def test_a_run_that_ended_between_validations_extends_exactly(whole, tmp_path):
    run(directory=tmp_path, steps=450)
    assert_identical(essence(run(directory=tmp_path)), essence(whole[0]))


def test_a_damaged_checkpoint_falls_back_and_says_so(whole, copy, caplog):
    (copy / max(files(copy))).write_bytes(b"cut short")
    assert_identical(essence(run(directory=copy)), essence(whole[0]))
    assert "Falling back" in caplog.text
    for name in files(copy):
        (copy / name).write_bytes(b"")
    with pytest.raises(InputError, match="No earlier checkpoint is sound"):
        run(directory=copy)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"settings": {"name": "b"}, "seed": 1},
            "name is a there, b here; seed is 0 there, 1 here",
        ),
        ({"batch_size": 3}, "batch_size is 16 there, 3 here"),
        ({"validation": tasks.sine(2, 4, pool=[[0.5, 0.5]])}, "the data's checksum"),
        ({"steps": 10}, "a run of 900 steps"),
    ],
)
def test_another_run_is_refused_and_nothing_is_touched(copy, change, words):
    before = files(copy)
    with pytest.raises(InputError, match=words):
        run(directory=copy, **change)
    assert files(copy) == before


def test_without_settings_another_optimiser_is_still_noticed(tmp_path):
    short = partial(run, steps=2, settings=None, directory=tmp_path)
    short(optax.adam(0.1))
    assert short(optax.adam(0.1), steps=3).history.steps == 3
    with pytest.raises(InputError, match="fingerprint"):
        short(optax.adam(0.2), steps=4)


def test_a_second_process_is_kept_out(tmp_path):
    code = "import sys, pathlib; from kernmeta.training.checkpoints import locked\n"
    code += "with locked(pathlib.Path(sys.argv[1])): pass"
    with locked(tmp_path):
        assert "Another process is using" in python("-c", code, tmp_path).stderr


def test_a_checkpoint_of_format_1_opens_whole_and_resumes(tmp_path):
    """Every later release must pass this with the file as it is."""
    saved = Path(__file__).with_name("checkpoint-000000300.safetensors")
    shutil.copy(saved, tmp_path)
    opened = run(directory=tmp_path, steps=300, callback=pytest.fail)
    arrays, _ = storage.load(saved)
    for name, array in storage.flatten({"best": {"params": opened.params}}).items():
        np.testing.assert_array_equal(array, arrays[name])
    score = evaluate(LEARNER, opened, SINE, episodes=100, stream=Stream.VALIDATION).mean
    assert_close(score, opened.history.records[-1]["validation"])
    assert run(directory=tmp_path, steps=600).history.records[-1]["validation"] < score
