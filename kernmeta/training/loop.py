"""The host's loop, which moves runs forward block by block until all have finished."""

import contextlib
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import optax

from kernmeta.episodes import Tasks
from kernmeta.errors import Interrupted, NumericalError
from kernmeta.learners import Learner
from kernmeta.training.checkpoints import locked
from kernmeta.training.interruption import deferred_signals
from kernmeta.training.live import LiveRun
from kernmeta.training.runs import History, Plan, Run, Trained
from kernmeta.training.stepper import Stepper
from kernmeta.training.sweeps import Build, Pure

_ADAM = optax.adam(1e-3)


def train(
    learner: Learner,
    tasks: Tasks,
    optimizer: optax.GradientTransformation | None = None,
    *,
    steps: int,
    validation: Tasks | None = None,
    seed: int = 0,
    directory: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    callback: Callable[[History], None] | None = None,
    **plan: Any,
) -> Trained:
    """Meta-trains `learner`, and returns the model that validated best, or else the last.

    Args:
        learner: The method.
        tasks: What to train on.
        optimizer: Any optax optimiser. By default, Adam at 1e-3.
        steps: The most meta-steps to run.
        validation: Tasks that select the model.
        seed: Fixes the initial parameters and every episode.
        directory: Where to save a checkpoint at every validation. If it holds this run's, training
            resumes exactly; if it holds another's, that is an error.
        settings: JSON values that identify the learner and the optimiser. By default the compiled
            program does, and that changes with the devices and with the version of JAX.
        callback: Called with the history after each block of steps.
        **plan: Fields of `Plan`, such as `batch_size`, `validate_every` and `patience`.

    Raises:
        NumericalError: A loss or a gradient was not finite. That step changed nothing, and the
            error's `trained` holds the parameters from just before it.
    """
    build = Pure(_pair, (learner, optimizer or _ADAM))
    run = Run(tasks, validation, seed, directory, settings)
    report = (lambda histories: callback(histories[0])) if callback else None
    (outcome,) = train_many(build, [run], Plan(steps, **plan), report)
    if isinstance(outcome, NumericalError):
        raise outcome
    return outcome


def _pair(learner: Learner, optimizer: optax.GradientTransformation) -> tuple:
    return learner, optimizer


def train_many(
    build: Build,
    runs: Sequence[Run],
    plan: Plan,
    callback: Callable[[list[History]], None] | None = None,
) -> list[Trained | NumericalError]:
    """Trains several seeds or hyperparameter values in one compiled program, by one more `vmap`.

    `build(**run.values)` returns a learner and an optimiser. The values reach it traced, so they
    may set rates and strengths but not shapes. A run that fails leaves the others going, and its
    error takes its place in the result.
    """
    # A user's function may read names that have changed since an earlier call, so it counts as new.
    build = build if isinstance(build, Pure) else functools.partial(build)
    stepper = Stepper(build, runs, plan)
    with contextlib.ExitStack() as stack:
        directories = [Path(run.directory) for run in runs if run.directory is not None]
        for directory in directories:
            stack.enter_context(locked(directory))
        carries = stepper.start()
        program = functools.cache(lambda: stepper.fingerprint(carries))
        live = [
            LiveRun(run, build, plan, carry, program)
            for run, carry in zip(runs, carries, strict=True)
        ]
        if going := [run for run in live if run.going()]:
            seconds = stepper.compile(carries, meanwhile=[run.begin for run in going])
            for run in going:
                run.history.compile_seconds += seconds / len(going)
        signalled = stack.enter_context(deferred_signals(bool(directories)))
        while going := [run for run in live if run.going()]:
            if number := signalled():
                for run in going:
                    run.save()
                raise Interrupted(number, min(run.history.steps for run in going))
            _advance(stepper, live, going, plan)
            if callback:
                callback([run.history for run in live])
        return [run.finish() for run in live]


def _advance(stepper: Stepper, live: list[LiveRun], going: list[LiveRun], plan: Plan) -> None:
    """Moves the runs that are furthest behind by one block. The rest ride along, unchanged."""
    start = min(run.history.steps for run in going)
    ends = [start - start % period + period for period in (stepper.block, plan.validate_every)]
    moving = [run for run in going if run.history.steps == start]
    ends += [run.history.steps for run in going if run not in moving]
    stop = min(
        *ends, plan.steps, *(run.suspect_until for run in moving if run.suspect_until > start)
    )
    carries = [run.progress.carry for run in live]
    began = time.perf_counter()
    results = stepper.advance(carries, start, stop)
    seconds = time.perf_counter() - began
    for run, result in zip(live, results, strict=True):
        if run in moving:
            run.history.train_seconds += seconds / len(moving)
            run.accept(result, stop)
