"""The files that a run leaves in its folder."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from kernmeta import storage
from kernmeta.cli import flags
from kernmeta.cli.experiment import Experiment, Study
from kernmeta.cli.settings import Settings
from kernmeta.errors import InputError
from kernmeta.training import Evaluation, History, Trained, evaluate
from kernmeta.training.checkpoints import refuse_other_run


class Result(NamedTuple):
    """A finished run. `summary` is what `results.json` holds."""

    summary: dict[str, Any]
    test: Evaluation
    trained: Trained


def measure(experiment: Experiment, settings: Settings, study: Study, trained: Trained) -> Result:
    """Tests a model, and the study's references on the same episodes."""
    episodes: dict[str, Any] = {"episodes": settings.test_episodes, "seed": settings.seed}
    test = evaluate(settings.learner(experiment.classify), trained, study.test, **episodes)
    references = {}
    for name, learner in study.references.items():
        other = evaluate(learner, Trained(None, None), study.test, **episodes)
        references[name] = _figure(other) | {"difference": _figure(test.minus(other))}
    history = dataclasses.asdict(trained.history or History())
    summary = {
        "experiment": experiment.name,
        "method": settings.method,
        "seed": settings.seed,
        "metric": test.metric,
        **_figure(test),
        "episodes": test.episodes,
        "unconverged": test.unconverged,
        **{name: value for name, value in history.items() if name != "records"},
        "references": references,
        "published": experiment.published(settings),
        "note": study.note,
        "settings": settings.described(),
    }
    return Result(summary, test, trained)


def _figure(evaluation: Evaluation) -> dict[str, float | None]:
    return {"mean": evaluation.mean, "ci95": evaluation.ci95}


def previous(experiment: Experiment, settings: Settings, directory: Path) -> dict[str, Any] | None:
    """The summary already in `directory`, if any. Raises if it is a different run's."""
    path = directory / "results.json"
    if not path.exists():
        return None
    try:
        summary = json.loads(path.read_bytes())
        theirs = {"experiment": summary["experiment"], **summary["settings"]}
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not kernmeta's. Choose another --output_dir.") from None
    extended = theirs.get("steps", 0) <= settings.steps
    ours = settings.identity() if extended else settings.described()
    ours = {name: value for name, value in ours.items() if (name, value) != ("steps", "any")}
    refuse_other_run(directory, theirs, {"experiment": experiment.name, **ours})
    return summary


def write_progress(settings: Settings, history: History, directory: Path) -> None:
    """The flag file that repeats the run, and the history as JSON lines."""
    data_dir = str(Path(settings.data_dir).expanduser().resolve()) if settings.data_dir else None
    kept = {"data_dir": data_dir, "max_skips": settings.max_skips or None}
    storage.write(directory / "run.flags", flags.serialize(settings.described() | kept))
    lines = (json.dumps(record) + "\n" for record in history.records)
    storage.write(directory / "metrics.jsonl", "".join(lines))


def write(settings: Settings, result: Result, directory: Path) -> None:
    """`results.json` comes last, so its presence marks a finished run."""
    params, state, history = result.trained
    assert history
    write_progress(settings, history, directory)
    arrays = storage.flatten({"params": params, "state": state, "scores": result.test.scores})
    storage.save(directory / "result.safetensors", arrays, {"history": dataclasses.asdict(history)})
    storage.write(directory / "results.json", json.dumps(result.summary, indent=2) + "\n")


def read(
    experiment: Experiment, settings: Settings, study: Study, directory: Path
) -> Result | None:
    """What `write` wrote for these very settings, or None."""
    summary, path = previous(experiment, settings, directory), directory / "result.safetensors"
    if summary is None or summary["settings"]["steps"] != settings.steps or not path.exists():
        return None
    arrays, metadata = storage.load(path)
    init = settings.learner(experiment.classify).init
    params, state = jax.eval_shape(lambda e: init(jax.random.key(0), e), study.train.shapes())
    scores = np.empty(summary["episodes"], np.float32)
    found = storage.unflatten({"params": params, "state": state, "scores": scores}, arrays)
    test = Evaluation(summary["metric"], found["scores"], summary["unconverged"])
    return Result(
        summary, test, Trained(found["params"], found["state"], History(**metadata["history"]))
    )
