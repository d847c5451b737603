"""Evaluates learners that differ only in some numbers, with one compilation for all of them."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import optax
from jaxtyping import PyTree

from kernmeta.episodes import Tasks
from kernmeta.learners import Learner
from kernmeta.learners.base import Model, Stages, stages
from kernmeta.training.evaluation import Evaluation, evaluate
from kernmeta.training.runs import Run, Trained

Build = Callable[..., tuple[Learner, optax.GradientTransformation]]


@dataclasses.dataclass(frozen=True)
class Pure:
    """A `Build` that depends on its arguments alone, so equal ones share their compiled code."""

    function: Build
    arguments: tuple = ()

    def __call__(self, **values: Any) -> tuple[Learner, optax.GradientTransformation]:
        return self.function(*self.arguments, **values)


def traced(values: Mapping[str, float]) -> dict[str, np.float32]:
    """A run's values as arguments of a compiled program."""
    return {name: np.float32(value) for name, value in values.items()}


def evaluate_run(build: Build, run: Run, model: Model, tasks: Tasks, **options: Any) -> Evaluation:
    """`evaluate`, for the learner that `build(**run.values)` gives, with the run's seed."""
    learner, _ = build(**run.values)
    if run.values:
        learner = _taking_values(build, learner.metric, learner.remedy, bool(stages(learner)))
        model = Trained((traced(run.values), model.params), model.state)
    return evaluate(learner, model, tasks, seed=run.seed, **options)


@functools.lru_cache(maxsize=4)
def _taking_values(build: Build, metric: str, remedy: str, staged: bool) -> Learner:
    """A learner whose parameters are the pair `(values, params)`."""
    return _Valued(lambda values: build(**values)[0], metric, remedy, staged).learner()


@dataclasses.dataclass(frozen=True, eq=False)
class _Valued:
    make: Callable[[Mapping], Any]
    metric: str
    remedy: str
    staged: bool

    def learner(self) -> Learner:
        unused: Any = NotImplemented
        return Learner(unused, self.adapt, self.predict, unused, self.metric, self.remedy)

    def adapt(self, pair: tuple[Mapping, PyTree], *arguments: Any) -> Any:
        return self.make(pair[0]).adapt(pair[1], *arguments)

    def predict(self, pair: tuple[Mapping, PyTree], *arguments: Any) -> Any:
        return self.make(pair[0]).predict(pair[1], *arguments)

    @functools.cached_property
    def stages(self) -> Stages | None:
        def parts(values: Mapping) -> Any:
            return stages(self.make(values))

        head = _Valued(lambda values: parts(values).head, self.metric, self.remedy, False)
        found = Stages(lambda pair, *rest: parts(pair[0]).embed(pair[1], *rest), head.learner())
        return found if self.staged else None
