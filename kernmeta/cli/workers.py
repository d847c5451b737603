"""Shares out work among processes, one for each core.

A small meta-step gains nothing from a second core, and loses time to XLA's threads. So cores do
more with a run each than with a share of every run.
"""

import contextlib
import multiprocessing
import os
import time
from collections.abc import Callable
from typing import Any

import jax
from tqdm import tqdm

from kernmeta import cpu
from kernmeta.cli import command

_MAX_WORKERS = 8  # Each holds its own JAX, and its own copy of the data.


def suitable() -> int:
    """How many workers suit this machine. Accelerators are not shared."""
    alone = jax.default_backend() == "cpu" and jax.device_count() == 1
    return min(len(cpu.cores()), _MAX_WORKERS) if alone else 1


def share(work: Callable[[int], object], count: int, workers: int) -> None:
    """Calls `work(index)` for each index below `count`. Results must go to files.

    A worker that dies leaves its item undone, so the caller must check what was written.
    """
    context, cores = multiprocessing.get_context("spawn"), cpu.cores()
    taken, done = context.Value("i"), context.Value("i")
    processes = [
        context.Process(
            target=_serve, args=(work, count, taken, done, cores[i::workers]), daemon=True
        )
        for i in range(workers)
    ]
    for process in processes:
        process.start()
    with tqdm(total=count, unit="entry", mininterval=1) as bar:
        while any(process.is_alive() for process in processes):
            time.sleep(0.2)
            bar.update(done.value - bar.n)


def _serve(work: Callable, count: int, taken: Any, done: Any, cores: list[int]) -> None:
    if cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    command.cache_compilations()
    parent = multiprocessing.parent_process()
    with contextlib.suppress(KeyboardInterrupt):
        while parent and parent.is_alive() and (index := _next(taken)) < count:
            work(index)
            _next(done)


def _next(counter: Any) -> int:
    with counter.get_lock():
        counter.value += 1
        return counter.value - 1
