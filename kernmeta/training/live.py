"""One run in progress: it takes the results of steps, validates, and saves checkpoints."""

import dataclasses
import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from kernmeta import storage
from kernmeta.errors import InputError, NumericalError
from kernmeta.training.checkpoints import Checkpoints
from kernmeta.training.feeding import placed
from kernmeta.training.runs import Plan, Progress, Run, Trained
from kernmeta.training.step import Carry, Outcome
from kernmeta.training.streams import Stream
from kernmeta.training.sweeps import Build, evaluate_run

_log = logging.getLogger(__name__)


class LiveRun:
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
        self.validation = run.validation and placed(run.validation)

    def begin(self) -> None:
        """A new run's first record is of its untrained model."""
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
