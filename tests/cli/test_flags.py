import sys

import pytest

from experiments import compare, sale, sine
from kernmeta.cli import command, flags, running
from kernmeta.learners import METHODS
from tests.helpers import ROOT

parse = sine.EXPERIMENT.parse


@pytest.fixture
def refusal(monkeypatch, tmp_path):
    """Runs a command that must fail before it writes anything, and gives its message."""

    def run(*arguments, experiment=sine.EXPERIMENT):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["", *arguments])
        with pytest.raises(SystemExit) as caught:
            command.execute(lambda given: running.run(experiment, given))
        assert not (tmp_path / "runs").exists()
        assert caught.value.code.startswith("error: ")
        return caught.value.code

    return run


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--shotz=2"], ["'--shotz'", "--shots", "--noisy"]),
        (["--shots=two"], ["--shots=two"]),
        (["--shots=0"], ["--shots=0", "at least 1"]),
        (["--shots=1000000"], ["--shots=1000000", "below 2001"]),
        (["--learning_rate=nan"], ["--learning_rate=nan"]),
        (["--adam_b2=1"], ["--adam_b2=1", "below 1"]),
        (["--widths=4,x"], ["--widths=4,x", "commas"]),
        (["--noisy", "false"], ["'false'", "--noname"]),
        (["--method=mamel"], ["'mamel'", *METHODS]),
        (["--method=nowhere:f"], ["'nowhere:f'", "PYTHONPATH"]),
        (["--method=protonet"], ["protonet needs classes", "metaprox"]),
        (["--method=dkt_rbf", "--kernel=matern"], ["no use for '--kernel=matern'", "--strength"]),
        (["--loss=hinge"], ["hinge loss needs classes"]),
        (["--kernel=gauss"], ["'gauss'", "rbf"]),
        (["--preset=poster"], ["'poster'", "paper"]),
        (["--flagfile=absent.flags"], ["'absent.flags'", "No such file"]),
    ],
)
def test_a_wrong_flag_is_quoted_with_a_remedy(refusal, arguments, words):
    message = refusal(*arguments)
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    "line",
    [
        "shots=3",
        "--shots 3",
        "--shots=3 # few",
        '--method="maml"',
        "--shotz=3",
        "--shots=x",
        "--shots=0",
        "--method=mamel",
        "--flagfile=x",
    ],
)
def test_a_malformed_flag_file_is_quoted_by_line(refusal, tmp_path, line):
    (tmp_path / "my.flags").write_text(f"# Mine\n{line}\n")
    assert f"my.flags, line 2, {line!r}" in refusal("--flagfile=my.flags")


def test_missing_data_is_named(refusal, tmp_path):
    assert f"{tmp_path}/sales_weekly" in refusal(
        f"--data_dir={tmp_path}", experiment=sale.EXPERIMENT
    )


def test_typed_flags_beat_flag_files_which_beat_presets_in_any_order(tmp_path):
    path = tmp_path / "windows.flags"
    path.write_bytes("\ufeff--shots=3\r\n\r\n  --steps=7  \r\n--method=maml\r\n".encode())
    found = parse(["--shots", "4", f"--flagfile={path}", "--preset=paper"])
    assert (found.shots, found.steps, found.widths) == (4, 7, (40, 40))
    assert found.inner_rate == parse(["--method=maml"]).inner_rate is not None


@pytest.mark.parametrize("experiment", [sine.EXPERIMENT, sale.EXPERIMENT])
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_written_flags_repeat_any_run(experiment, preset, tmp_path):
    for method in METHODS:
        settings = experiment.parse([f"--method={method}", f"--preset={preset}"]).described()
        (tmp_path / "run.flags").write_text(flags.serialize(settings))
        assert experiment.parse([f"--flagfile={tmp_path}/run.flags"]).described() == settings


def test_no_methods_defaults_change_the_test_episodes():
    files = ROOT / "experiments" / "flags"
    for experiment in (sine.EXPERIMENT, sale.EXPERIMENT):
        for path in (files / experiment.name / "methods").iterdir():
            ours, base = (
                experiment.parse([f"--method={path.stem}"]),
                experiment.parse([]),
            )
            for name in ("shots", "queries", "test_episodes", "seed", "steps", "batch_size"):
                assert getattr(ours, name) == getattr(base, name), path


@pytest.mark.parametrize(
    ("function", "shown"), [(parse, "--shots=2"), (compare.parse, "--seeds=0")]
)
def test_help_shows_the_values_in_force(function, shown, capsys):
    with pytest.raises(SystemExit) as caught:
        function(["--help"])
    assert caught.value.code == 0
    assert shown in capsys.readouterr().out
