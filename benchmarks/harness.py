"""What the benchmarks share: optional peers, fair timing, and their three outputs."""

import dataclasses
import importlib.metadata
import importlib.util
import json
import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import PyTree

from kernmeta import Episode, KernmetaError, Learner, Tasks, storage
from kernmeta.cli.flags import option
from kernmeta.episodes import TASK_AXIS
from kernmeta.training import Plan, Run
from kernmeta.training.step import Carry
from kernmeta.training.stepper import Stepper

Row = dict[str, Any]
_PACKAGES = (
    "jax",
    "numpy",
    "torch",
    "qpth",
    "cvxpylayers",
    "higher",
    "gpytorch",
    "cyanure",
    "skglm",
)


@dataclasses.dataclass(frozen=True)
class Flags:
    json: str = option(
        "", "Where to write the figures; by default under runs/. Plots go beside it."
    )
    peers: bool = option(True, "Time the peers that are installed.")
    seconds: float = option(0.5, "Time to spend on each contender in each case.", minimum=0)

    def has(self, *packages: str) -> bool:
        """Whether a peer that needs these packages takes part."""
        return self.peers and all(importlib.util.find_spec(name) for name in ("torch", *packages))

    def finds(self, package: str) -> bool:
        """The same, for a peer that does not need PyTorch."""
        return self.peers and importlib.util.find_spec(package) is not None


def torch_device() -> str:
    """PyTorch's name for the device that JAX uses, or the CPU if it cannot use that."""
    import torch

    return "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"


def compiled(function: Callable, *arguments: PyTree) -> tuple[Any, float]:
    """A compiled function, and the seconds that tracing and compiling took."""
    began = time.perf_counter()
    program = jax.jit(function).lower(*arguments).compile()
    return program, time.perf_counter() - began


def steps(
    learner: Learner, episodes: Tasks, batch_size: int, block: int = 250
) -> tuple[Callable, int, Carry]:
    """A call that runs one block of the trainer's own steps, their number, and their start."""
    optimizer = optax.flatten(optax.adam(1e-6))
    plan = Plan(block, batch_size, validate_every=block)
    stepper = Stepper(lambda: (learner, optimizer), [Run(episodes)], plan)
    stepper.compile(carries := stepper.start())
    return partial(stepper.advance, carries, 0, stepper.block), stepper.block, carries[0]


def objective(learner: Learner, start: Carry, episodes: Episode, keys: PyTree) -> PyTree:
    """For a peer to match: the mean objective, its gradient, and the episodes' rows."""

    def mean(params: PyTree, episodes: Episode) -> PyTree:
        each = jax.vmap(partial(learner.objective, params, start.state), axis_name=TASK_AXIS)
        return each(episodes, keys)[0].mean()

    found = jax.jit(jax.value_and_grad(mean))(start.params, episodes)
    return jax.device_get((*found, jax.vmap(Episode.joined)(episodes)))


def race(contenders: Mapping[str, Callable[[], PyTree]], seconds: float) -> dict[str, float]:
    """Each contender's time for a call, in seconds: the median over rounds of a round's median.

    Contenders take turns, so that a drift in the machine's speed touches all alike. One whose call
    outlasts its whole allowance several times over is called only once.
    """
    rounds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(5):
        for name, call in contenders.items():
            if sum(rounds[name]) > 4 * seconds:
                continue
            _settle()
            times: list[float] = []
            while not times or sum(times) < seconds / 5:
                began = time.perf_counter()
                jax.block_until_ready(call())
                times.append(time.perf_counter() - began)
            rounds[name].append(statistics.median(times))
    return {name: statistics.median(times) for name, times in rounds.items()}


def _settle() -> None:
    """Waits for the last contender's threads to stop spinning: they can slow the next 100-fold."""
    for _ in range(100):
        began = time.process_time()
        time.sleep(0.01)
        if time.process_time() - began < 0.002:
            return


def check_agreement(what: str, ours: Sequence, theirs: Sequence, tolerance: float) -> float:
    """The largest relative difference between two lists of arrays. Raises if it is too large."""
    pairs = [(np.asarray(a), np.asarray(b)) for a, b in zip(ours, theirs, strict=True)]
    worst = float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))
    if not worst <= tolerance:
        raise KernmetaError(f"{what}: the answers differ by {worst:.2g}, so no time is reported.")
    return worst


def gigabytes(maxrss: int) -> float:
    return maxrss / 1e9 if sys.platform == "darwin" else maxrss * 1024 / 1e9


def peak_gigabytes() -> float:
    """The most memory that this process has held."""
    return gigabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def machine() -> dict[str, Any]:
    """What the figures were measured on."""
    installed = [name for name in _PACKAGES if importlib.util.find_spec(name)]
    return {
        "device": jax.devices()[0].device_kind,
        "cores": os.cpu_count(),
        "platform": platform.platform(),
        **{name: importlib.metadata.version(name) for name in installed},
    }


def write(name: str, flags: Flags, content: Mapping[str, Any], figure: Any) -> None:
    """Writes the JSON file and the plot, and says where they are."""
    from kernmeta.reports import plots

    path = Path(flags.json or f"runs/benchmarks/{name}.json")
    storage.write(path, json.dumps({"machine": machine(), **content}, indent=1) + "\n")
    plots.save(figure, path.with_suffix(".png"))
    if flags.peers and not flags.finds("torch"):
        print("To time the peers too, run `make peers` in a clone.")
    print(f"Wrote {path} and {path.with_suffix('.png')}.")
