"""Independent random streams of one seed, so that no two purposes ever share an episode."""

import enum
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, PyTree, UInt32

from kernmeta.episodes import Episode
from kernmeta.errors import at_least


class Stream(enum.IntEnum):
    INIT = 0
    TRAINING = 1
    VALIDATION = 2
    TEST = 3

    def origin(self, seed: int) -> UInt32[np.ndarray, "2"]:
        """The 64 random bits at which this stream's keys begin."""
        at_least(0, seed=seed)
        return np.random.SeedSequence([seed, self.value]).generate_state(2)


def draw(
    sample: Callable[[PyTree, PRNGKeyArray], Episode],
    data: PyTree,
    origin: UInt32[Array, "2"],
    step: Int[ArrayLike, ""],
    task: Int[ArrayLike, ""] = 0,
) -> tuple[Episode, PRNGKeyArray]:
    """One episode, and a key for the learner. Both depend on the origin, step and task alone."""

    # Threefry is a cipher, so neighbouring keys are independent, as neighbouring seeds are. Adding
    # to the key saves hashes that take longer to compile than a small model does.
    def key(offset: ArrayLike) -> PRNGKeyArray:
        bits = origin + jnp.stack([step, offset]).astype(jnp.uint32)
        return jax.random.wrap_key_data(bits, impl="threefry2x32")

    return sample(data, key(2 * task)).cleaned(), key(2 * task + 1)
