"""What a run is given, and what it keeps on the host between compiled calls."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jaxtyping import PyTree

from kernmeta.episodes import Tasks
from kernmeta.errors import at_least
from kernmeta.losses import BETTER
from kernmeta.training.evaluation import Evaluation
from kernmeta.training.step import Carry, Tally


@dataclasses.dataclass(frozen=True)
class Plan:
    """How long to train, and how to select the model.

    Attributes:
        steps: The most meta-steps to run.
        batch_size: Tasks in a step.
        validate_every: Steps between validations, and so between checkpoints.
        validation_episodes: Episodes in a validation. They are the same each time.
        patience: Stop after this many validations without a new best. 0 never stops early.
        min_gain: By how much a new best must beat the last.
        max_skips: How many steps may be skipped for a NaN or infinity before that is an error.
    """

    steps: int
    batch_size: int = 16
    validate_every: int = 1000
    validation_episodes: int = 2000
    patience: int = 0
    min_gain: float = 0.0
    max_skips: int = 0

    def __post_init__(self) -> None:
        at_least(0, steps=self.steps, patience=self.patience)
        at_least(0, min_gain=self.min_gain, max_skips=self.max_skips)
        at_least(1, batch_size=self.batch_size, validate_every=self.validate_every)
        at_least(1, validation_episodes=self.validation_episodes)


class Run(NamedTuple):
    """One of the runs of `train_many`. `values` are the numbers that its learner is built from."""

    tasks: Tasks
    validation: Tasks | None = None
    seed: int = 0
    directory: str | Path | None = None
    settings: Mapping[str, Any] | None = None
    values: Mapping[str, float] = {}


@dataclasses.dataclass
class History:
    """The course of a run.

    Attributes:
        records: One for each validation, with `step` and `train_seconds`; the mean `objective` and
            the count of `unconverged` adaptations since the last; and `validation` with its `ci95`.
        steps: Steps run.
        best_step: The step whose model was selected.
        skipped: Steps skipped because a loss or gradient was not finite.
        train_seconds: Time in meta-steps, without compilation, validation and checkpoints.
        compile_seconds: Time compiling the meta-step and, beside it, the validation.
    """

    records: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    steps: int = 0
    best_step: int = 0
    skipped: int = 0
    train_seconds: float = 0.0
    compile_seconds: float = 0.0


class Trained(NamedTuple):
    """The selected model, and how it came about."""

    params: PyTree
    state: PyTree
    history: History | None = None


@dataclasses.dataclass
class Progress:
    """A run's whole state, which is what a checkpoint holds."""

    carry: Carry
    best: tuple[PyTree, PyTree]
    history: History = dataclasses.field(default_factory=History)

    def record(self, evaluation: Evaluation | None, plan: Plan) -> None:
        """Closes the tally, and keeps the model if it is the best so far."""
        history, tally = self.history, jax.device_get(self.carry.tally)
        record = {
            "step": history.steps,
            "train_seconds": history.train_seconds,
            "objective": float(tally.objective / tally.updates) if tally.updates else None,
            "unconverged": int(tally.unconverged),
        }
        improved = True
        if evaluation is not None:
            record |= {"validation": evaluation.mean, "ci95": evaluation.ci95}
            sign = BETTER[evaluation.metric]
            best = [r["validation"] for r in history.records if r["step"] == history.best_step]
            improved = not best or sign * (evaluation.mean - best[0]) > plan.min_gain
        if improved:
            self.best, history.best_step = (self.carry.params, self.carry.state), history.steps
        history.records.append(record)
        self.carry = self.carry._replace(tally=Tally())

    def recorded(self) -> bool:
        """Whether the present step has its record."""
        return any(record["step"] == self.history.steps for record in self.history.records[-1:])

    def finished(self, plan: Plan) -> bool:
        stale = sum(record["step"] > self.history.best_step for record in self.history.records)
        return self.history.steps >= plan.steps or 0 < plan.patience <= stale
