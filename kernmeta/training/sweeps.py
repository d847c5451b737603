"""Evaluates learners that differ only in some numbers, with one compilation for all of them."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import optax
from jaxtyping import PyTree

from kernmeta.episodes import Tasks
from kernmeta.learners import Learner
from kernmeta.training.evaluation import Evaluation, Model, evaluate
from kernmeta.training.runs import Run, Trained

Build = Callable[..., tuple[Learner, optax.GradientTransformation]]


def traced(values: Mapping[str, float]) -> dict[str, np.float32]:
    """A run's values as arguments of a compiled program."""
    return {name: np.float32(value) for name, value in values.items()}


def evaluate_run(build: Build, run: Run, model: Model, tasks: Tasks, **options: Any) -> Evaluation:
    """`evaluate`, for the learner that `build(**run.values)` gives, with the run's seed."""
    learner, _ = build(**run.values)
    if run.values:
        learner = _taking_values(build, learner.metric, learner.remedy)
        model = Trained((traced(run.values), model.params), model.state)
    return evaluate(learner, model, tasks, seed=run.seed, **options)


@functools.lru_cache(maxsize=1)
def _taking_values(build: Build, metric: str, remedy: str) -> Learner:
    """A learner whose parameters are the pair `(values, params)`."""

    def method(name: str) -> Callable:
        def call(pair: tuple[Mapping, PyTree], *arguments: Any) -> Any:
            return getattr(build(**pair[0])[0], name)(pair[1], *arguments)

        return call

    return Learner(
        NotImplemented, method("adapt"), method("predict"), method("objective"), metric, remedy
    )
