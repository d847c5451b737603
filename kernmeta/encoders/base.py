"""What an encoder is, and how a Flax module becomes one."""

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, Shaped

from kernmeta.errors import InputError


class Training(NamedTuple):
    """Marks a training pass, and holds what only such a pass needs."""

    key: PRNGKeyArray
    weight: Float[Array, " n"] | None


class Encoder(NamedTuple):
    """Pure functions.

    Attributes:
        init: `init(key, x)` returns `(params, state)`; the state holds running statistics.
        apply: `apply(params, state, x, training)` returns `(embeddings [n, d], state)`. When
            `training` is None, a row's embedding must not depend on the other rows.
        calibrate: Optional. `calibrate(params, state, x, weight)` embeds the rows under their own
            statistics, and returns those as the state.
    """

    init: Callable[[PRNGKeyArray, Array], tuple[PyTree, PyTree]]
    apply: Callable[[PyTree, PyTree, Array, Training | None], tuple[Array, PyTree]]
    calibrate: Callable[[PyTree, PyTree, Array, Array], tuple[Array, PyTree]] | None = None


def flat(x: Shaped[Array, "n ..."]) -> Float[Array, "n d"]:
    """One row of floats, float32 or wider, for each example."""
    x = jnp.asarray(x)
    return x.reshape(len(x), math.prod(x.shape[1:])).astype(jnp.result_type(x, jnp.float32))


def identity() -> Encoder:
    """The inputs themselves, flattened."""
    return Encoder(lambda key, x: ({}, {}), lambda params, state, x, training: (flat(x), state))


def from_flax(module: nn.Module) -> Encoder:
    """Wraps a linen module, and flattens its output.

    If its `__call__` has an argument `train`, that is set for training passes, which may use the
    "dropout" stream. If it has `mask`, that receives one boolean a row, false for padding. If
    it has `own`, that is set when it must replace its statistics by those of these rows.
    """
    accepted = inspect.signature(module.__call__).parameters

    def options(x: Array, train: bool, weight: Array | None, own: bool = False) -> dict[str, Any]:
        weight = jnp.ones(len(x)) if weight is None else weight
        known = {"train": train, "mask": weight != 0, "own": own}
        return {name: value for name, value in known.items() if name in accepted}

    def init(key: PRNGKeyArray, x: Array) -> tuple[PyTree, PyTree]:
        state = dict(module.init(key, x, **options(x, False, None)))
        return state.pop("params", {}), state

    def apply(
        params: PyTree, state: PyTree, x: Array, training: Training | None
    ) -> tuple[Array, PyTree]:
        z, changed = module.apply(
            {"params": params, **state},
            jnp.asarray(x),
            **options(x, training is not None, training.weight if training else None),
            rngs={"dropout": training.key} if training else None,
            mutable=list(state) if training else [],
        )
        return flat(z), {**state, **changed}

    def calibrate(params: PyTree, state: PyTree, x: Array, weight: Array) -> tuple[Array, PyTree]:
        given = options(x, False, weight, own=True)
        z, changed = module.apply({"params": params, **state}, x, **given, mutable=list(state))
        return flat(z), {**state, **changed}

    return Encoder(init, apply, calibrate if "own" in accepted else None)


def starting_from(encoder: Encoder, params: PyTree, state: PyTree, centre: Array) -> Encoder:
    """`encoder` minus a fixed `centre`, which starts from trained variables and not at random."""

    def apply(params: PyTree, state: PyTree, x: Array, training: Training | None) -> tuple:
        z, changed = encoder.apply(params, state["encoder"], x, training)
        return z - state["centre"][None], state | {"encoder": changed}

    return Encoder(lambda key, x: (params, {"encoder": state, "centre": centre}), apply)


def as_encoder(encoder: Encoder | nn.Module) -> Encoder:
    """Accepts an `Encoder` or a linen module."""
    if isinstance(encoder, nn.Module):
        return from_flax(encoder)
    if not isinstance(encoder, Encoder):
        raise InputError(f"Expected an Encoder or a Flax linen module, not {encoder!r}.")
    return encoder
