"""Times meta-steps on images: ProtoNet, 5 shots and 5 queries a class, and Adam.

Our step augments its images, and the peer's is spared that.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from benchmarks import harness
from benchmarks.contests import Calls, Contest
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


def contest(flags: harness.Flags, case: Case, batch: int) -> Contest:
    table = np.random.default_rng(0).integers(
        256, size=(2 * max(case.ways, 20), 20, *case.shape), dtype=np.uint8
    )
    episodes = tasks.images(
        table.reshape(-1, *case.shape),
        np.arange(20 * len(table)) // 20,
        ways=case.ways,
        shots=5,
        queries=5,
        augmentation=case.augmentation,
    )
    # Random drops could not be checked against the peer's.
    encoder = encoders.conv4() if case.encoder == "conv4" else encoders.resnet12(drop_rate=0)
    learner = methods.protonet(encoder)
    call, block, start = harness.steps(learner, episodes, batch, 8)

    def peers() -> Calls:
        calls = {"kernmeta's sampling": (draw := _drawing(episodes, block, batch))}
        drawn = jax.tree.map(lambda a: a[0], draw())  # Which also compiles it.
        if flags.has():
            calls |= _peers(case, learner, start, drawn, table)
        return calls

    return Contest(call, peers, (block, 1))


def _drawing(episodes: Tasks, block: int, batch: int) -> Callable[[], PyTree]:
    """A call that draws one block's episodes, as the trainer does."""

    def draw(data: PyTree) -> PyTree:
        one = partial(streams.draw, episodes.sample, data, jnp.asarray(Stream.TRAINING.origin(0)))
        return step.draw_block(one, jnp.arange(block), batch)

    return partial(devices.jit(draw), devices.replicate(episodes.data))


def _peers(
    case: Case, learner: Learner, start: PyTree, drawn: PyTree, table: np.ndarray
) -> dict[str, Callable]:
    import torch

    from benchmarks.peers import convnets, steps

    device, calls = harness.torch_device(), {}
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
        harness.check_agreement(case.encoder, [value, expected], [loss.item(), found], 0.03)
        calls[layout] = steps.trainer(objective, w, sample, 1)
    return calls
