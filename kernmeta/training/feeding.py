"""Gets a data set to the devices: all at once if it fits, or else the rows that a call needs."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from kernmeta.episodes import Episode, Lookup, Tasks
from kernmeta.training import devices, streams
from kernmeta.training.streams import Stream

Rows = Int[np.ndarray, "steps tasks rows"] | None


def _streamed(tasks: Tasks) -> bool:
    return isinstance(tasks.sample, Lookup) and tasks.data[1].nbytes > devices.room()


def placed(tasks: Tasks) -> Tasks:
    """`tasks`, with their data on the devices if it fits."""
    return tasks if _streamed(tasks) else tasks._replace(data=devices.replicate(tasks.data))


@dataclasses.dataclass(frozen=True)
class _Draw:
    """`streams.draw`. Streamed, the table holds just the rows of some steps' episodes."""

    sample: Callable
    streamed: bool

    def __call__(
        self, data: PyTree, origin: Array, step: Array | int, task: Array | int
    ) -> tuple[Episode, PRNGKeyArray]:
        if not (self.streamed and isinstance(self.sample, Lookup)):
            return streams.draw(self.sample, data, origin, step, task)
        index, table = data
        own = index, table[step % len(table), task]
        return streams.draw(self.sample.finish, own, origin, step, task)


class Feed:
    """Supplies the data that `draw(data, origin, step, task)` needs."""

    def __init__(self, tasks: Tasks):
        self.draw = _Draw(tasks.sample, _streamed(tasks))
        self._data = placed(tasks).data
        if self.draw.streamed:
            self._data = devices.replicate(self._data[0]), self._data[1]

    def rows(self, origin: np.ndarray, start: int, steps: int, tasks: int) -> Rows:
        """The table's rows for a block of steps, which starts at a multiple of its length."""
        if not self.draw.streamed:
            return None
        return picked(self.draw.sample, self._data[0], origin, start, steps, tasks)

    def fetch(self, rows: Rows) -> PyTree:
        if rows is None:
            return self._data
        return self._data[0], devices.replicate(np.asarray(self._data[1][rows]))


def picked(
    lookup: Callable, index: PyTree, origin: np.ndarray, start: int, steps: int, tasks: int
) -> Int[np.ndarray, "steps tasks rows"]:
    """The rows of the table that a `Lookup` picks for some steps' episodes."""
    grid = np.arange(start, start + steps), np.arange(tasks)
    return np.asarray(devices.jit(_rows, static_argnums=0)(lookup, index, origin, *grid))


def _rows(lookup: Lookup, index: PyTree, origin: Array, steps: Array, tasks: Array) -> Array:
    def rows(step: Array, task: Array) -> Array:
        return streams.draw(lookup.pick, index, origin, step, task)[0].joined().x

    return devices.gather(jax.vmap(lambda step: jax.vmap(partial(rows, step))(tasks))(steps))


class Prefetcher:
    """Each run's data for a block of training steps. The next block's is fetched meanwhile."""

    def __init__(
        self, feeds: Sequence[Feed], origins: Sequence[Mapping], block: int, batch_size: int
    ):
        self._streamed = feeds[0].draw.streamed
        if self._streamed and len(feeds) == 1:  # Runs that share a table still need other rows.
            feeds = [feeds[0]] * len(origins)
        self._runs = list(zip(feeds, origins, strict=False))
        self._block, self._tasks = block, batch_size
        self._ready: dict[int, Future] = {}
        self._pool = ThreadPoolExecutor(1)

    def to_start(self) -> list[PyTree]:
        """The data for the episode that a model is initialised with."""
        return self._request(Stream.INIT, 0, 1, 1).result()

    def at(self, step: int) -> list[PyTree]:
        if not self._streamed:
            return [feed.fetch(None) for feed, _ in self._runs]
        start = step - step % self._block
        self._ready = {
            first: self._ready.get(first)
            or self._request(Stream.TRAINING, first, self._block, self._tasks)
            for first in (start, start + self._block)
        }
        return self._ready[start].result()

    def _request(self, stream: Stream, *span: int) -> Future:
        # Rows are picked here and now: from the thread, that would wait behind the running step.
        wanted = [(feed, feed.rows(origins[stream], *span)) for feed, origins in self._runs]
        return self._pool.submit(lambda: [feed.fetch(rows) for feed, rows in wanted])
