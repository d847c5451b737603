"""Times meta-steps on images: ProtoNet, 5 shots and 5 queries a class, and Adam.

Our step augments its images, and the peer's is spared that.
"""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from benchmarks import harness
from benchmarks.harness import Row
from kernmeta import Learner, Tasks, encoders, methods, tasks
from kernmeta.tasks import Augmentation
from kernmeta.training import devices, step, streams
from kernmeta.training.streams import Stream


class Case(NamedTuple):
    encoder: str
    shape: tuple[int, int, int]
    ways: int
    augmentation: Augmentation


_PHOTOS = Augmentation(shift=8, flip=True, jitter=0.4)
CASES = {
    "conv4_28": Case("conv4", (28, 28, 1), 20, Augmentation(shift=2, warp=0.12)),
    "conv4_84": Case("conv4", (84, 84, 3), 5, _PHOTOS),
    "resnet12_84": Case("resnet12", (84, 84, 3), 5, _PHOTOS),
}


def measure(flags: harness.Flags, name: str, batch: int) -> Row:
    """On a CPU this needs a new process, which it splits into devices as the experiments do."""
    if jax.default_backend() != "cpu":
        return _measure(flags, name, batch)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, devices.one_for_each_core, (batch,)) as pool:
        return pool.submit(_measure, flags, name, batch).result()


def _measure(flags: harness.Flags, name: str, batch: int) -> Row:
    case = CASES[name]
    table = np.random.default_rng(0).integers(256, size=(40, 20, *case.shape), dtype=np.uint8)
    episodes = tasks.images(
        table.reshape(-1, *case.shape),
        np.arange(800) // 20,
        ways=case.ways,
        shots=5,
        queries=5,
        augmentation=case.augmentation,
    )
    # Random drops could not be checked against the peer's.
    encoder = encoders.conv4() if case.encoder == "conv4" else encoders.resnet12(drop_rate=0)
    learner = methods.protonet(encoder)
    call, row, start = harness.steps(learner, episodes, batch, 8 if case.encoder == "conv4" else 1)
    draw = _drawing(episodes, row["block"], batch)
    calls = {"kernmeta": call, "sampling": draw}
    if flags.has():
        calls |= _peers(name, learner, start, jax.tree.map(lambda a: a[0], draw()), table)
    times = harness.race(calls, flags.seconds)
    row["sampling_share"] = times.pop("sampling") / times["kernmeta"]
    return {"method": name, "batch_size": batch, **row, **harness.per_step(times, row["block"], 1)}


def _drawing(episodes: Tasks, block: int, batch: int) -> Callable[[], PyTree]:
    """A call that draws one block's episodes, as the trainer does."""

    def draw(data: PyTree) -> PyTree:
        one = partial(streams.draw, episodes.sample, data, jnp.asarray(Stream.TRAINING.origin(0)))
        return step.draw_block(one, jnp.arange(block), batch)

    return partial(devices.jit(draw), devices.replicate(episodes.data))


def _peers(
    name: str, learner: Learner, start: PyTree, drawn: PyTree, table: np.ndarray
) -> dict[str, Callable]:
    import torch

    from benchmarks.peers import convnets, steps

    case, device, calls = CASES[name], harness.torch_device(), {}
    value, grads, rows = harness.objective(learner, start, *drawn)
    x, y = (torch.tensor(a, device=device) for a in rows[:2])
    batch = steps.Batch(x, y, 5 * case.ways)
    sample = partial(
        steps.classes, torch.tensor(table, device=device), len(rows.x), case.ways, 5, 5
    )
    for layout in convnets.LAYOUTS:
        w = convnets.weights(start.params["encoder"], layout, device)
        objective = convnets.protonet(case.encoder, layout)
        loss = objective(w, batch)
        found = torch.cat([g.cpu().ravel() for g in torch.autograd.grad(loss, w[:-1])])
        expected = np.concatenate([g.ravel() for g in convnets.arrays(grads["encoder"])])
        harness.check_agreement(name, [value, expected], [loss.item(), found], 0.03)
        calls[layout] = steps.trainer(objective, w, sample, 1)
    return calls
