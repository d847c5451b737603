"""The meta-step, and the compiled loop around it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from kernmeta.episodes import TASK_AXIS, Episode
from kernmeta.learners import Learner
from kernmeta.training import devices


class Tally(NamedTuple):
    """Sums over the steps since the last validation."""

    objective: Float[ArrayLike, ""] = np.float32(0)
    updates: Int[ArrayLike, ""] = np.int32(0)
    unconverged: Int[ArrayLike, ""] = np.int32(0)


class Carry(NamedTuple):
    """Everything that one step hands to the next."""

    params: PyTree
    state: PyTree
    optimizer: optax.OptState
    tally: Tally = Tally()


class Outcome(NamedTuple):
    """Where some steps led, whether all of that is finite, and the last step's losses."""

    carry: Carry
    finite: Bool[Array, ""]
    losses: Float[Array, " tasks"]


def meta_step(
    learner: Learner,
    optimizer: optax.GradientTransformation,
    carry: Carry,
    episodes: Episode,
    keys: PRNGKeyArray,
) -> tuple[Carry, Float[Array, " tasks"]]:
    """One update from a batch of episodes, and each task's loss."""

    def mean_objective(params: PyTree) -> tuple[Array, PyTree]:
        objective = partial(learner.objective, params, carry.state)
        losses, (states, infos) = jax.vmap(objective, axis_name=TASK_AXIS)(episodes, keys)
        return losses.mean(), (losses.astype(jnp.float32), states, infos)

    grads, (losses, states, infos) = jax.grad(mean_objective, has_aux=True)(carry.params)
    updates, optimizer_state = optimizer.update(grads, carry.optimizer, carry.params)
    state = jax.tree.map(lambda x: x.mean(axis=0).astype(x.dtype), states)
    added = Tally(losses.mean(), 1, jnp.sum(~infos.converged, dtype=jnp.int32))
    tally = jax.tree.map(jnp.add, carry.tally, added)
    return Carry(optax.apply_updates(carry.params, updates), state, optimizer_state, tally), losses


def draw_block(
    draw: Callable[[Array, Array], tuple[Episode, PRNGKeyArray]],
    steps: Int[Array, " block"],
    batch_size: int,
) -> tuple[Episode, PRNGKeyArray]:
    """`draw(step, task)` for every task of these steps, with the tasks spread over the devices."""
    both = jax.vmap(jax.vmap(draw, in_axes=(None, 0)), in_axes=(0, None))
    return devices.shard(both(steps, jnp.arange(batch_size)), axis=1)


def advance(
    learner: Learner,
    optimizer: optax.GradientTransformation,
    draw: Callable[[Array, Array], tuple[Episode, PRNGKeyArray]],
    carry: Carry,
    start: Int[Array, ""],
    stop: Int[Array, ""],
    *,
    batch_size: int,
    block: int,
) -> Outcome:
    """Runs the steps from `start` to `stop`, which lie within one block of `block` steps.

    The block's episodes, `draw(step, task)`, are drawn at once, which costs far less than a draw in
    each step. Blocks begin at multiples of their length, so a resumed run repeats an unbroken one
    bit for bit. A NaN persists, so one check at the end stands for a check in every step.
    """
    first = start - start % block
    drawn = draw_block(draw, first + jnp.arange(block), batch_size)

    def step(index: Array, last: tuple[Carry, Array]) -> tuple[Carry, Array]:
        return meta_step(learner, optimizer, last[0], *jax.tree.map(lambda x: x[index], drawn))

    losses = jnp.zeros(batch_size, jnp.float32)
    carry, losses = jax.lax.fori_loop(start - first, stop - first, step, (carry, losses))
    leaves = jax.tree.leaves((carry.params, carry.state, carry.optimizer, carry.tally.objective))
    finite = jnp.concatenate([jnp.isfinite(leaf).ravel() for leaf in leaves]).all()
    return devices.gather(Outcome(carry, finite, losses))


def over_runs(function: Callable[..., PyTree]) -> Callable[..., list[PyTree]]:
    """Vmaps over runs. Each argument is a list with an entry a run, or one entry that all share."""

    def mapped(*columns: list[PyTree]) -> list[PyTree]:
        runs = max(map(len, columns))
        if runs == 1:
            return [function(*(column[0] for column in columns))]
        stacked = [jax.tree.map(lambda *x: jnp.stack(x), *c) if c[1:] else c[0] for c in columns]
        results = jax.vmap(function, [0 if column[1:] else None for column in columns])(*stacked)
        return [jax.tree.map(lambda x, run=run: x[run], results) for run in range(runs)]

    return mapped
