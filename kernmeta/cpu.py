"""How to keep a CPU's cores busy."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

A = TypeVar("A")
B = TypeVar("B")
# For an outermost `jit`. XLA otherwise leaves half of an AVX-512 register unused.
WIDE: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
_MAX_THREADS = 16  # Each holds a batch's scratch memory.


def cores() -> list[int]:
    """The CPU cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def in_parallel(function: Callable[[A], B], batches: Iterable[A]) -> Iterator[B]:
    """`map`, with a batch on each core, which keeps them busier than sharing every product."""
    threads, running = min(len(cores()), _MAX_THREADS), collections.deque[Future]()
    with ThreadPoolExecutor(threads) as pool:
        for batch in batches:
            running.append(pool.submit(function, batch))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
