"""Compiles the meta-step for a group of runs, and moves them all forward at once."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

import jax
import numpy as np
from jaxtyping import Array, PyTree

from kernmeta.errors import InputError
from kernmeta.training import devices, step
from kernmeta.training.feeding import Feed, Prefetcher
from kernmeta.training.runs import Plan, Run
from kernmeta.training.step import Carry, Outcome
from kernmeta.training.streams import Stream
from kernmeta.training.sweeps import Build, traced

# A block of steps is one compiled call. It should outweigh the call, and its episodes be small.
_BLOCK_BYTES = 2**23
_MAX_BLOCK = 250
# A large step's scratch memory is mapped anew in each call, which a few steps must repay.
_MIN_BLOCK = 8
_MAX_BLOCK_BYTES = 2**28


@lru_cache(maxsize=8)  # JAX keeps a program for as long as its function lives.
def _functions(
    build: Build, draw: Callable, batch_size: int, block: int
) -> tuple[Callable, Callable]:
    """Those that start all the runs, and that advance them."""
    run = partial(step.advance, batch_size=batch_size, block=block)

    def init(values: Mapping, data: PyTree, origins: Mapping) -> Carry:
        learner, optimizer = build(**values)
        episode, key = draw(data, origins[Stream.INIT], 0, 0)
        params, state = learner.init(key, episode)
        return Carry(params, state, optimizer.init(params))

    def advance(
        values: Mapping, data: PyTree, origins: Mapping, carry: Carry, span: Array
    ) -> Outcome:
        return run(*build(**values), partial(draw, data, origins[Stream.TRAINING]), carry, *span)

    return step.over_runs(init), step.over_runs(advance)


class Stepper:
    """The compiled code of runs that differ only in seed, data and `values`."""

    def __init__(self, build: Build, runs: Sequence[Run], plan: Plan):
        first = runs[0].tasks
        if len({(run.tasks.sample, tuple(run.values)) for run in runs}) > 1:
            raise InputError("Runs trained together need one sampler and the same names of values.")
        few, most = (
            first.episodes_within(size // plan.batch_size)
            for size in (_BLOCK_BYTES, _MAX_BLOCK_BYTES)
        )
        self.block = min(max(few, _MIN_BLOCK), most, _MAX_BLOCK, plan.validate_every)
        shared = all(run.tasks.data is first.data for run in runs)
        feeds = [Feed(run.tasks) for run in (runs[:1] if shared else runs)]
        origins = [{stream: stream.origin(run.seed) for stream in Stream} for run in runs]
        self._init, self._advance = _functions(build, feeds[0].draw, plan.batch_size, self.block)
        self._values, self._origins = devices.replicate(
            ([traced(run.values) for run in runs], origins)
        )
        self._blocks = Prefetcher(feeds, origins, self.block, plan.batch_size)
        self._compiled: Callable | None = None

    def start(self) -> list[Carry]:
        """Each run's carry before its first step."""
        inputs = self._values, self._blocks.to_start(), self._origins
        return jax.device_get(devices.jit(self._init, once=True)(*inputs))

    def compile(self, carries: list[Carry], meanwhile: Sequence[Callable] = ()) -> float:
        """Compiles the step while making other calls, and returns the seconds that it all took."""
        began = time.perf_counter()
        # Tracing stays in this thread, where the caller's JAX settings are in force.
        with ThreadPoolExecutor(1) as pool:
            compiling = pool.submit(self.lower(carries).compile)
            for call in meanwhile:
                call()
            self._compiled = compiling.result()
        return time.perf_counter() - began

    def lower(self, carries: list[Carry]) -> jax.stages.Lowered:
        return devices.jit(self._advance).lower(*self._arguments(carries, 0, 0))

    def fingerprint(self, carries: list[Carry]) -> str:
        """Changes with anything in the learner, the optimiser or the sampler."""
        return hashlib.sha256(self.lower(carries).as_text().encode()).hexdigest()[:12]

    def advance(self, carries: list[Carry], start: int, stop: int) -> list[Outcome]:
        """Runs steps `start` to `stop`, which must lie within one block."""
        assert self._compiled, "Call compile first."
        with devices.without_blas_threads():
            return jax.block_until_ready(self._compiled(*self._arguments(carries, start, stop)))

    def _arguments(self, carries: list[Carry], start: int, stop: int) -> PyTree:
        span = np.array([start, stop], np.int32)
        data = self._blocks.at(start)
        return self._values, data, self._origins, *devices.replicate((carries, [span]))
