"""The files that a run leaves in its folder."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernmeta import storage
from kernmeta.cli import flags
from kernmeta.cli.experiment import Job
from kernmeta.errors import InputError
from kernmeta.reports import events
from kernmeta.training import Evaluation, History, Trained, devices, evaluate
from kernmeta.training.checkpoints import refuse_other_run
from kernmeta.training.sweeps import Build, evaluate_run


class Result(NamedTuple):
    """A finished run. `summary` is what `results.json` holds."""

    summary: dict[str, Any]
    test: Evaluation
    trained: Trained


def measure(job: Job, trained: Trained, build: Build) -> Result:
    """Tests a model, and the study's references on the same episodes."""
    settings, study = job.settings, job.study
    episodes = settings.test_episodes
    test = evaluate_run(build, job.run(), trained, study.test, episodes=episodes)
    references = {}
    for name, learner in study.references.items():
        other = evaluate(
            learner, Trained(None, None), study.test, episodes=episodes, seed=settings.seed
        )
        references[name] = _figure(other) | {"difference": _figure(test.minus(other))}
    history = dataclasses.asdict(trained.history or History())
    validations = {record["step"]: record["validation"] for record in history.pop("records")}
    before = study.pretrained and study.pretrained.history
    if before:
        history["train_seconds"] += before.train_seconds
        history["pretraining"] = {"steps": before.steps, "train_seconds": before.train_seconds}
    further = study.further(job.learner, trained)
    summary = {
        "experiment": job.experiment.name,
        "method": settings.method,
        "seed": settings.seed,
        "metric": test.metric,
        **_figure(test),
        "episodes": test.episodes,
        "unconverged": test.unconverged,
        "validation": validations[history["best_step"]],
        **history,
        "references": references,
        "further": {name: _figure(e) | {"episodes": e.episodes} for name, e in further.items()},
        "published": job.experiment.published(settings),
        "note": study.note,
        "settings": _identity(job),
    }
    return Result(summary, test, trained)


def _figure(evaluation: Evaluation) -> dict[str, float | None]:
    return {"mean": evaluation.mean, "ci95": evaluation.ci95}


def _identity(job: Job) -> dict[str, Any]:
    return job.identity() | {"data": job.checksum}


def previous(job: Job) -> dict[str, Any] | None:
    """The summary already in the job's folder, if any. Raises if it is a different run's."""

    def check() -> dict[str, Any] | None:
        path = job.directory / "results.json"
        if not path.exists():
            return None
        try:
            summary = json.loads(path.read_bytes())
            theirs, steps = summary["settings"], int(summary["settings"]["steps"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is not kernmeta's. Choose another --output_dir.") from None
        ours = _identity(job)
        if job.settings.extensible() and steps < job.settings.steps:
            del ours["steps"]
        refuse_other_run(job.directory, theirs, ours)
        return summary

    return devices.on_leader(check)


def write_progress(job: Job, history: History) -> None:
    """The flag file that repeats the run, and the history as JSON lines and for TensorBoard."""
    settings = job.settings
    data_dir = str(Path(settings.data_dir).expanduser().resolve()) if settings.data_dir else None
    kept = {"data_dir": data_dir, "max_skips": settings.max_skips or None}
    storage.write(job.directory / "run.flags", flags.serialize(settings.described() | kept))
    lines = (json.dumps(record) + "\n" for record in history.records)
    storage.write(job.directory / "metrics.jsonl", "".join(lines))
    events.write(job.directory / "tensorboard", history.records)


def write(job: Job, result: Result) -> None:
    """`results.json` comes last, so its presence marks a finished run."""
    params, state, history = result.trained
    assert history
    write_progress(job, history)
    arrays = storage.flatten({"params": params, "state": state, "scores": result.test.scores})
    storage.save(
        job.directory / "result.safetensors", arrays, {"history": dataclasses.asdict(history)}
    )
    if first := job.study.pretrained:
        arrays = storage.flatten({"params": first.params, "state": first.state})
        storage.save(job.directory / "encoder.safetensors", arrays, {})
    storage.write(job.directory / "results.json", json.dumps(result.summary, indent=2) + "\n")


def read(job: Job) -> Result | None:
    """What `write` wrote for this very job, or None if that must be made again."""
    summary = previous(job)
    if summary is None or summary["settings"]["steps"] != job.settings.steps:
        return None
    try:
        arrays, metadata = devices.on_leader(
            lambda: storage.load(job.directory / "result.safetensors")
        )
    except storage.DamagedFileError:
        return None
    params, state, _ = job.blank()
    scores = np.empty(summary["episodes"], np.float32)
    found = storage.unflatten({"params": params, "state": state, "scores": scores}, arrays)
    test = Evaluation(summary["metric"], found["scores"], summary["unconverged"])
    return Result(
        summary, test, Trained(found["params"], found["state"], History(**metadata["history"]))
    )
