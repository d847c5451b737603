"""Runs many methods, settings and seeds, reusing what is finished and surviving what fails."""

import dataclasses
import importlib
import itertools
import json
import pkgutil
import shlex
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernmeta.cli import results, workers
from kernmeta.cli.experiment import TRACED, Experiment, Job
from kernmeta.cli.results import Result
from kernmeta.cli.running import run_together
from kernmeta.cli.settings import Settings
from kernmeta.errors import InputError, KernmetaError
from kernmeta.losses import BETTER


@dataclasses.dataclass
class Cell:
    """One method in one setting. Each trial, a point of the grid, has a run for each seed."""

    setting: str
    method: str
    experiment: Experiment
    trials: dict[str, list[Settings]]
    finished: dict[str, list[Result]] = dataclasses.field(default_factory=dict)
    failures: dict[str, str] = dataclasses.field(default_factory=dict)

    def validation(self, trial: str) -> float:
        """The mean over seeds of the selected models' validation scores."""
        return float(np.mean([result.summary["validation"] for result in self.finished[trial]]))

    def best(self) -> str | None:
        """The trial that validated best, or None if all failed. Test scores have no say."""

        def merit(trial: str) -> float:
            return BETTER[self.finished[trial][0].test.metric] * self.validation(trial)

        return max(self.finished, key=merit, default=None)


def find(name: str) -> Experiment:
    """`EXPERIMENT` of `experiments.<name>`, or whatever `module:NAME` names."""
    try:
        return pkgutil.resolve_name(name if ":" in name else f"experiments.{name}:EXPERIMENT")
    except (ImportError, AttributeError, ValueError) as error:
        folder = Path(importlib.import_module("experiments.compare").__file__ or "").parent
        known = ", ".join(path.parent.name for path in sorted(folder.glob("flags/*/default.flags")))
        raise InputError(
            f"Unknown experiment {name!r} ({error}). Choose from: {known}, or module:NAME."
        ) from error


def cells(
    settings: Iterable[str],
    methods: Sequence[str],
    seeds: Sequence[int],
    grid: str,
    common: Sequence[str],
) -> list[Cell]:
    """Every cell of the comparison. All flags are checked here, before anything is trained."""
    axes = []
    for axis in filter(str.strip, grid.split(";")):
        name, _, values = axis.strip().lstrip("-").partition("=")
        if not values.strip():
            raise InputError(
                f"--grid has {axis!r}. Write it as 'name=value value; name=value value'."
            )
        axes.append([f"--{name}={value}" for value in values.split()])

    found = []
    for setting, method in itertools.product(settings, methods):
        name, *own = _words(setting)
        recipe, *variant = _words(method)
        experiment = find(name)
        trials: dict[str, list[Settings]] = {}
        for point in itertools.product(*axes):
            arguments = [*own, *common, *point, *variant, f"--method={recipe}"]
            runs = [experiment.parse([*arguments, f"--seed={seed}"]) for seed in seeds]
            # Points that differ only in a flag which the method ignores are one trial.
            if not any(other[0].described() == runs[0].described() for other in trials.values()):
                trials[" ".join(flag[2:] for flag in point)] = runs
        label = " ".join([name, *(word.lstrip("-") for word in own)])
        found.append(Cell(label, method, experiment, trials))
    return found


def _words(setting: str) -> list[str]:
    try:
        return shlex.split(setting)
    except ValueError as error:
        raise InputError(f"Cannot read the setting {setting!r}: {error}.") from error


class Request(NamedTuple):
    """The arguments of `cells`. Unlike the cells, they can be sent to a worker."""

    settings: Sequence[str]
    methods: Sequence[str]
    seeds: Sequence[int]
    grid: str
    common: Sequence[str]


def fill_all(request: Request, root: Path, worker_count: int) -> list[Cell]:
    """Its cells, filled. Workers go first, and leave their runs under `root` to be reused."""
    found = cells(*request)
    next(iter(found[0].trials.values()))[0].join()
    if (worker_count := min(worker_count or workers.suitable(), len(found))) > 1:
        workers.share(partial(_fill_one, request, root), len(found), worker_count)
    for cell in found:
        fill(cell, root)
        for trial, cause in cell.failures.items():
            print(f"{cell.method} failed on {cell.setting} {trial}: {cause}", file=sys.stderr)
    return found


def _fill_one(request: Request, root: Path, index: int) -> None:
    setting, method = list(itertools.product(request.settings, request.methods))[index]
    fill(cells(*request._replace(settings=[setting], methods=[method]))[0], root)


def fill(cell: Cell, root: Path) -> None:
    """Gives each trial its results or a failure. Runs that can share a program train together."""
    groups: dict[str, list[Settings]] = {}
    for settings in itertools.chain(*cell.trials.values()):
        fixed = {k: v for k, v in settings.described().items() if k not in (*TRACED, "seed")}
        groups.setdefault(json.dumps(fixed), []).append(settings)

    outcomes: dict[Settings, Result | Exception] = {}
    for group in groups.values():
        try:
            jobs = [Job.of(cell.experiment, settings, root) for settings in group]
            kept = {job.settings: results.read(job) for job in jobs}
            outcomes |= {settings: result for settings, result in kept.items() if result}
            if todo := [job for job in jobs if job.settings not in outcomes]:
                outcomes |= zip((job.settings for job in todo), run_together(todo), strict=True)
        except Exception as error:  # A fault in one user's method must not cost the other runs.
            outcomes = dict.fromkeys(group, error) | outcomes

    for trial, runs in cell.trials.items():
        done = [outcomes[settings] for settings in runs]
        if errors := [outcome for outcome in done if isinstance(outcome, Exception)]:
            cause = str(errors[0]) if isinstance(errors[0], KernmetaError) else repr(errors[0])
            cell.failures[trial] = cause
        else:
            cell.finished[trial] = [outcome for outcome in done if isinstance(outcome, Result)]
