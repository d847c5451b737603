"""The host's side of meta-training: validation, selection, checkpoints and stopping."""

import contextlib
import dataclasses
import functools
import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from kernmeta import storage
from kernmeta.episodes import Tasks
from kernmeta.errors import InputError, NumericalError
from kernmeta.learners import Learner
from kernmeta.training import devices
from kernmeta.training.checkpoints import Checkpoints, locked
from kernmeta.training.interruption import Interrupted, deferred_signals
from kernmeta.training.runs import History, Plan, Progress, Run, Trained
from kernmeta.training.step import Carry, Outcome
from kernmeta.training.stepper import Stepper
from kernmeta.training.streams import Stream
from kernmeta.training.sweeps import Build, evaluate_run

_log = logging.getLogger(__name__)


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
    pair = learner, optimizer or optax.adam(1e-3)
    run = Run(tasks, validation, seed, directory, settings)
    report = (lambda histories: callback(histories[0])) if callback else None
    (outcome,) = train_many(lambda: pair, [run], Plan(steps, **plan), report)
    if isinstance(outcome, NumericalError):
        raise outcome
    return outcome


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
    stepper = Stepper(build, runs, plan)
    with contextlib.ExitStack() as stack:
        directories = [Path(run.directory) for run in runs if run.directory is not None]
        for directory in directories:
            stack.enter_context(locked(directory))
        carries = stepper.start()
        program = functools.cache(lambda: stepper.fingerprint(carries))
        live = [
            _Live(run, build, plan, carry, program)
            for run, carry in zip(runs, carries, strict=True)
        ]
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


def _advance(stepper: Stepper, live: list["_Live"], going: list["_Live"], plan: Plan) -> None:
    """Moves the runs that are furthest behind by one block. The rest ride along, unchanged."""
    start = min(run.history.steps for run in going)
    ends = [start - start % period + period for period in (stepper.block, plan.validate_every)]
    moving = [run for run in going if run.history.steps == start]
    ends += [run.history.steps for run in going if run not in moving]
    stop = min(
        *ends, plan.steps, *(run.suspect_until for run in moving if run.suspect_until > start)
    )
    carries = [run.progress.carry for run in live]
    compiling, began = stepper.compile(carries), time.perf_counter()
    results = stepper.advance(carries, start, stop)
    seconds = time.perf_counter() - began
    for run, result in zip(live, results, strict=True):
        if run in moving:
            run.history.compile_seconds += compiling / len(moving)
            run.history.train_seconds += seconds / len(moving)
            run.accept(result, stop)


class _Live:
    """A run in progress."""

    def __init__(self, run: Run, build: Build, plan: Plan, carry: Carry, program: Callable):
        self.run, self.build, self.plan = run, build, plan
        self.progress = Progress(carry, (carry.params, carry.state))
        self.error: NumericalError | None = None
        self.suspect_until = 0
        self.checkpoints = None
        if run.directory is not None:
            self.checkpoints = Checkpoints(Path(run.directory), _identity(run, plan, program))
            self.progress = self.checkpoints.restore(self.progress)
        self.history = self.progress.history
        if self.history.steps > plan.steps:
            raise InputError(
                f"{run.directory} holds a run of {self.history.steps} steps, so steps cannot be "
                f"{plan.steps}. Raise it, or choose another folder."
            )
        self.validation = run.validation
        if run.validation is not None:
            self.validation = run.validation._replace(data=devices.replicate(run.validation.data))
        if not self.history.records:
            self.validate()

    def going(self) -> bool:
        return self.error is None and not self.progress.finished(self.plan)

    def accept(self, outcome: Outcome, stop: int) -> None:
        """Takes a finite outcome, or else halves the span until it finds the step at fault."""
        if np.asarray(outcome.finite):
            self.progress.carry = outcome.carry
        elif stop > self.history.steps + 1:
            self.suspect_until = (self.history.steps + stop) // 2
            return
        elif self.history.skipped < self.plan.max_skips:
            self.history.skipped += 1
        else:
            self.error = self.explain(np.asarray(outcome.losses))
            return
        self.history.steps = stop
        due = stop % self.plan.validate_every == 0
        if due:
            self.validate()
        if self.error is None and (due or stop == self.plan.steps):
            self.save()

    def explain(self, losses: np.ndarray) -> NumericalError:
        tasks = ", ".join(map(str, np.flatnonzero(~np.isfinite(losses))[:8]))
        what = f"the loss of task {tasks} (of {len(losses)})" if tasks else "the update"
        remedy = self.build(**self.run.values)[0].remedy
        error = NumericalError(
            f"At step {self.history.steps}, {what} was not finite; the parameters were left as "
            f"they were. {remedy} To skip such steps, raise max_skips."
        )
        error.trained = Trained(self.progress.carry.params, self.progress.carry.state, self.history)
        return error

    def validate(self) -> None:
        evaluation = None
        try:
            if self.validation is not None:
                evaluation = evaluate_run(
                    self.build,
                    self.run,
                    self.progress.carry,
                    self.validation,
                    episodes=self.plan.validation_episodes,
                    stream=Stream.VALIDATION,
                )
            self.progress.record(evaluation, self.plan)
        except NumericalError as error:
            self.error = error

    def save(self) -> None:
        if self.checkpoints:
            self.checkpoints.save(self.progress)

    def finish(self) -> Trained | NumericalError:
        # A last validation off the grid is never saved, so a longer run can carry on exactly.
        if self.error is None and not self.progress.recorded():
            self.validate()
        if self.error is not None:
            return self.error
        if self.history.skipped:
            _log.warning("Skipped %d steps that were not finite.", self.history.skipped)
        params, state = jax.device_put(jax.device_get(self.progress.best))
        return Trained(params, state, self.history)


def _identity(run: Run, plan: Plan, program: Callable[[], str]) -> dict[str, Any]:
    """What must not change between a checkpoint and its resumption."""
    fixed = dataclasses.asdict(plan)
    del fixed["steps"], fixed["max_skips"]
    data = run.tasks.data, None if run.validation is None else run.validation.data
    identity = {
        **fixed,
        **run.values,
        **(run.settings or {}),
        "seed": run.seed,
        "validation": run.validation is not None,
        "the data's checksum": storage.checksum(storage.flatten(data)),
        "the program's fingerprint": program() if run.settings is None else None,
    }
    return json.loads(json.dumps(identity))
