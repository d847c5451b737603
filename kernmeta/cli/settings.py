"""The flags that all experiments share, and the learner and optimiser that they describe."""

import dataclasses
import hashlib
import importlib
import inspect
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import jax.numpy as jnp
import optax

from kernmeta import encoders
from kernmeta.cli.flags import option
from kernmeta.encoders.dense import ACTIVATIONS
from kernmeta.errors import InputError, choose
from kernmeta.kernels import KERNELS
from kernmeta.learners import METHODS, Learner
from kernmeta.learners.priors import PRIORS
from kernmeta.losses import LOSSES
from kernmeta.training import Plan, devices

_TINY = 1e-30
_ROWS = 2001  # Memory grows as the square of an episode's rows, for each task in a batch.


def _constructor(method: str) -> Callable[..., Learner]:
    """The function that `--method` names."""
    if ":" not in method:
        return choose("method", method, METHODS)
    try:
        found = pkgutil.resolve_name(method)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import the method {method!r}: {error}. Name a function in a module that is in "
            "this folder or on PYTHONPATH."
        ) from error
    try:
        inspect.signature(found).bind(None, classify=False)
    except TypeError:
        raise InputError(f"{method!r} must be a function of (encoder, classify).") from None
    return found


@dataclasses.dataclass(frozen=True)
class MethodFlags:
    """Passed to the method if it has an argument of that name. None leaves its own default."""

    kernel: str | None = option(None, "The kernel.", choices=KERNELS)
    prior: str | None = option(None, "The prior.", choices=PRIORS)
    loss: str | None = option(None, "The inner loss.", choices=LOSSES)
    strength: float | None = option(None, "The pull of the prior, or its start.", minimum=_TINY)
    learn_strength: bool | None = option(None, "Meta-learn the strength.")
    inner_steps: int | None = option(None, "Steps of descent in adaptation.", minimum=1)
    inner_rate: float | None = option(None, "Their size.", minimum=0)
    test_steps: int | None = option(
        None, "Their number outside training; 0 for the same.", minimum=0
    )
    cap_rate: bool | None = option(None, "Shorten inner steps that would overshoot.")
    cg_steps: int | None = option(None, "iMAML's conjugate gradient steps.", minimum=1)


@dataclasses.dataclass(frozen=True)
class OperationFlags:
    """These never change a result, so they may change when a run is resumed."""

    data_dir: str = option("", "Where the data sets are. By default they are downloaded.")
    output_dir: str = option(
        "", "Where to write. By default, a folder under runs/ for these flags."
    )
    max_skips: int = option(0, "Steps that may be skipped for not being finite.", minimum=0)
    profile: bool = option(False, "Write a profiler trace of the first steps.")
    coordinator: str = option(
        "", "To train on several hosts: HOST:PORT of process 0, or auto on a TPU pod or in Slurm."
    )
    processes: int = option(1, "How many processes meet at --coordinator=HOST:PORT.", minimum=1)
    process_id: int = option(0, "Which of them this one is, from 0.", minimum=0)


@dataclasses.dataclass(frozen=True)
class Settings(OperationFlags, MethodFlags):
    """An experiment adds its own flags by subclassing."""

    METHOD_FLAGS: ClassVar[type[MethodFlags]] = MethodFlags

    method: str = option(
        "metaprox",
        f"One of {', '.join(METHODS)}; or yours, as module:function.",
        check=_constructor,
    )
    seed: int = option(0, "Fixes the split, the initial model and every episode.", minimum=0)
    shots: int = option(5, "Support examples in an episode.", minimum=1, below=_ROWS)
    queries: int = option(
        0, "Queries in an episode; 0 for the experiment's own.", minimum=0, below=_ROWS
    )
    train_shots: int = option(
        0, "Shots in training; 0 for as many as in testing.", minimum=0, below=_ROWS
    )
    train_queries: int = option(
        0, "Queries in training; 0 for as many as in testing.", minimum=0, below=_ROWS
    )
    widths: tuple[int, ...] = option((64, 64, 64), "The encoder's layers.", minimum=1)
    activation: str = option("silu", "The encoder's activation.", choices=ACTIVATIONS)
    activate_output: bool = option(False, "Apply the activation to the embedding too.")
    steps: int = option(10_000, "The most meta-steps to run.", minimum=0)
    batch_size: int = option(16, "Tasks in a meta-step.", minimum=1)
    learning_rate: float = option(1e-3, "Adam's rate, at its peak.", minimum=0)
    schedule: str = option("cosine", "How the rate changes.", choices=("constant", "cosine"))
    adam_b2: float = option(0.999, "The decay of Adam's second moment.", minimum=0, below=1)
    clip: float = option(0.0, "The largest norm of a gradient; 0 for no limit.", minimum=0)
    validate_every: int = option(1000, "Steps between validations and checkpoints.", minimum=1)
    validation_episodes: int = option(2000, "Episodes in a validation.", minimum=1)
    patience: int = option(0, "Validations without a new best before stopping, or 0.", minimum=0)
    min_gain: float = option(0.0, "By how much a new best must beat the last.", minimum=0)
    test_episodes: int = option(20_000, "Episodes in the test.", minimum=1)

    def method_options(self) -> dict[str, Any]:
        """Each method flag's value in force, and None for those that the method does not take."""
        constructor = _constructor(self.method)
        parameters = inspect.signature(constructor).parameters.values()
        defaults = {p.name: None if p.default is p.empty else p.default for p in parameters}
        defaults |= getattr(constructor, "keywords", {})  # What a `partial` passes on.
        given = {name: getattr(self, name) for name in names(self.METHOD_FLAGS)}
        return {
            name: value if value is not None and name in defaults else defaults.get(name)
            for name, value in given.items()
        }

    def source(self) -> str:
        """A checksum of the file that a user's own method is in, so that an edit is a new run."""
        module = self.method.rpartition(":")[0]
        path = module and getattr(importlib.import_module(module), "__file__", None)
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:10] if path else ""

    def network(self) -> encoders.Encoder:
        return encoders.mlp(self.widths, self.activation, activate_output=self.activate_output)

    def learner(self, classify: bool, encoder: encoders.Encoder | None = None) -> Learner:
        options = {
            name: value for name, value in self.method_options().items() if value is not None
        }
        return _constructor(self.method)(encoder or self.network(), classify=classify, **options)

    def rate(self, step: Any) -> Any:
        if self.schedule == "constant":
            return self.learning_rate
        # The first 2% of the steps warm up.
        done = (step + 1) / (self.steps + 1)
        return self.learning_rate * jnp.minimum(50 * done, (1 + jnp.cos(jnp.pi * done)) / 2)

    def update_rule(self) -> optax.GradientTransformation:
        # On one flat vector the update is a few kernels, and not a few for each parameter.
        return optax.flatten(optax.chain(self.clipping(), optax.adam(self.rate, b2=self.adam_b2)))

    def clipping(self) -> optax.GradientTransformation:
        return optax.clip_by_global_norm(self.clip) if self.clip else optax.identity()

    def set_up_devices(self) -> None:
        """Called by a command before anything is computed."""
        self.join()

    def join(self) -> None:
        devices.join(self.coordinator, self.processes, self.process_id)

    def plan(self) -> Plan:
        return Plan(**{name: getattr(self, name) for name in names(Plan)})

    def described(self) -> dict[str, Any]:
        """Every flag that can change a result, as JSON would hold it."""
        found = {name: getattr(self, name) for name in names(type(self))} | self.method_options()
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in sorted(found.items())
            if name not in names(OperationFlags)
        }

    def extensible(self) -> bool:
        """Whether a finished run may take more steps: a schedule would depend on their number."""
        return self.schedule == "constant"


def names(settings: type) -> list[str]:
    """The names of a dataclass's fields."""
    return [field.name for field in dataclasses.fields(settings)]
