"""Spreads the task axis over every device of every process."""

import contextlib
import contextvars
import os
import pickle
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jaxlib.version
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree
from threadpoolctl import threadpool_limits

from kernmeta import cpu
from kernmeta.errors import InputError, KernmetaError

T = TypeVar("T")
_BRIEF = contextvars.ContextVar("brief", default=False)


def jit(function: Callable, *, once: bool = False, **options: Any) -> jax.stages.Wrapped:
    """`jax.jit`, compiled sooner on a CPU, where LLVM's later passes gain these programs nothing.

    A function that runs only `once` is not optimised at all. A level in `XLA_FLAGS` wins.
    """
    level = "xla_backend_optimization_level"
    if jax.default_backend() == "cpu" and level not in os.environ.get("XLA_FLAGS", ""):
        options["compiler_options"] = {level: 0 if once else 1, **cpu.WIDE}
        if _BRIEF.get() and jaxlib.version.__version_info__ < (0, 11):
            # The older code generator takes half as long. Later versions have only the new one.
            options["compiler_options"]["xla_cpu_use_fusion_emitters"] = False
    return jax.jit(function, **options)


@contextlib.contextmanager
def brief() -> Iterator[None]:
    """Tells this thread's `jit` that its programs will run for less time than they compile."""
    token = _BRIEF.set(True)
    try:
        yield
    finally:
        _BRIEF.reset(token)


def join(coordinator: str, processes: int, process_id: int) -> None:
    """Meets the other processes of a run, if there are any. Call it before JAX computes anything.

    Only "auto" asks the environment, or the cloud's metadata server, who they are.
    """
    if (not coordinator and (processes, process_id) == (1, 0)) or jax.distributed.is_initialized():
        return
    if coordinator != "auto" and not (
        re.fullmatch(r".+:\d+", coordinator) and process_id < processes
    ):
        raise InputError(
            "Several processes need --coordinator=HOST:PORT, and a --process_id below --processes."
        )
    given: dict[str, Any] = {
        "coordinator_address": coordinator,
        "coordinator_bind_address": coordinator,  # The default would listen on every interface.
        "num_processes": processes,
        "process_id": process_id,
        "cluster_detection_method": "deactivate",
    }
    try:
        jax.distributed.initialize(**{} if coordinator == "auto" else given)
    except ValueError as error:
        raise InputError(f"Found no cluster ({error}) Give --coordinator=HOST:PORT.") from error


def one_for_each_core(batch_size: int) -> None:
    """Splits the CPU into as many devices as divide a batch. Call it before JAX computes anything.

    XLA shares out a convolution's small steps poorly, so cores do far more with a task each.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and "platform_device_count" not in flags:
        count = max(n for n in range(1, len(cpu.cores()) + 1) if batch_size % n == 0)
        jax.config.update("jax_num_cpu_devices", count)


@contextlib.contextmanager
def without_blas_threads() -> Iterator[None]:
    """Where devices share the cores, OpenBLAS's threads would spin on them after each factor."""
    with threadpool_limits(1, "blas") if jax.local_device_count() > 1 else contextlib.nullcontext():
        yield


def room() -> int:
    """The most bytes of one data set to copy to a device. A CPU needs no copy of a large one."""
    memory = jax.local_devices()[0].memory_stats() or {}
    return memory.get("bytes_limit", 2**31) // 4


def _sharding(*axes: str | None) -> NamedSharding:
    # Explicit axes, JAX's default, reject the gradient of a vmapped Cholesky factor.
    mesh = Mesh(np.array(jax.devices()), ("devices",), axis_types=(AxisType.Auto,))
    return NamedSharding(mesh, PartitionSpec(*axes))


def shard(tree: PyTree, axis: int = 0) -> PyTree:
    """Inside `jit`, splits `axis` over the devices. The compiler pads one that does not divide."""
    if jax.device_count() == 1:
        return tree
    return jax.lax.with_sharding_constraint(tree, _sharding(*[None] * axis, "devices"))


def gather(tree: PyTree) -> PyTree:
    """Inside `jit`, gives every device the whole of each array."""
    return tree if jax.device_count() == 1 else jax.lax.with_sharding_constraint(tree, _sharding())


def replicate(tree: PyTree) -> PyTree:
    """Copies arrays, which must be the same in every process, to every device."""
    if jax.process_count() == 1:
        return jax.device_put(tree, None if jax.device_count() == 1 else _sharding())

    # `device_put` would send each array to every other process, to compare the copies.
    def put(x: Any) -> jax.Array:
        if isinstance(x, jax.Array) and not x.is_fully_addressable:
            return x
        return jax.make_array_from_process_local_data(_sharding(), np.asarray(x), np.shape(x))

    return jax.tree.map(put, tree)


def is_leader() -> bool:
    """Whether this is the one process that touches files and prints."""
    return jax.process_index() == 0


def on_leader(function: Callable[[], T]) -> T:
    """Calls `function` in the leader, and gives every process its result or its error."""
    if jax.process_count() == 1:
        return function()
    try:
        outcome = function() if is_leader() else None
    except KernmetaError as error:
        outcome = error  # type: ignore[assignment]
    message = np.frombuffer(pickle.dumps(outcome), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(message))))
    message = multihost_utils.broadcast_one_to_all(np.resize(message, size))
    shared = pickle.loads(np.asarray(message, np.uint8).tobytes())
    if isinstance(shared, KernmetaError):
        raise shared
    return shared


def highest(value: int) -> int:
    """The largest of the processes' values."""
    if jax.process_count() == 1:
        return value
    return int(multihost_utils.process_allgather(np.int32(value)).max())
