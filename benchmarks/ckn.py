"""Times a kernel network beside the same layers in PyTorch: python -m benchmarks.ckn

Two 3x3 layers pool 32x32 colour images by 2 and by 4. The peer takes its best layout and batch.
"""

import dataclasses
import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks import contests, harness
from benchmarks.contests import Calls, Contest
from kernmeta import linalg, losses
from kernmeta.cli import command
from kernmeta.cli.flags import option
from kernmeta.encoders import CKN, Layer
from kernmeta.encoders.ckn import Network, spherical_kmeans
from kernmeta.training import supervised


@dataclasses.dataclass(frozen=True)
class Flags(harness.Flags):
    filters: tuple[int, ...] = option((64, 256), "Of the two layers.", minimum=1)
    images: int = option(1024, "To encode.", minimum=1)
    patches: int = option(50_000, "To cluster.", minimum=1000)


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _model(filters: Sequence[int]) -> CKN:
    first, second = filters[0], filters[-1]
    params = {"filters": [_normal(3, 3, 3, first), np.abs(_normal(3, 3, first, second))]}
    return CKN(Network([Layer(first, 3, 2), Layer(second, 3, 4)]), params, (32, 32, 3))


def _checked(
    flags: harness.Flags, make: Callable, ours: Callable, tolerance: float, view: Any = np.asarray
) -> Callable[[], Calls]:
    """`make(module)` gives the peer's calls, whose answers' `view` must be that of `ours()`."""

    def peers() -> Calls:
        calls = make(importlib.import_module("benchmarks.peers.ckn")) if flags.has() else {}
        for name, call in calls.items():
            harness.check_agreement(name, [view(ours())], [view(call())], tolerance)
        return calls

    return peers


def encoding(flags: harness.Flags, filters: Sequence[int], images: int) -> Contest:
    model, x = _model(filters), _normal(images, 32, 32, 3)
    ours, given = partial(model, x), (model.network.layers, model.params["filters"], x)
    return Contest(ours, _checked(flags, lambda peer: peer.encoding(*given), ours, 0.01))


def stepping(flags: harness.Flags, filters: Sequence[int], images: int) -> Contest:
    model, x, y = _model(filters), _normal(images, 32, 32, 3), np.sign(_normal(images, 10))
    head = _normal(16 * filters[-1], 10) / 100

    def scores(p: Any, x: Any) -> Any:
        return model.network(p, x).reshape(len(x), -1) @ p["head"]

    def loss() -> Any:
        return losses.squared_hinge(model(x) @ head, y).mean()

    params, given = model.params | {"head": head}, (model.params["filters"], head, x, y)
    posed = supervised.posed(scores, params, (x, y), losses.squared_hinge, images)
    step, block, _ = harness.steps(*posed, supervised.LANES, 8)
    peers = _checked(flags, lambda peer: peer.stepping(model.network.layers, *given), loss, 0.01)
    return Contest(step, peers, (block, 1))


def clustering(flags: harness.Flags, size: int, count: int, patches: int) -> Contest:
    rows = linalg.unit_rows(_normal(patches, size))
    given = rows, rows[:count], 20

    def fit(centres: Any) -> float:
        """Near ties may go either way, so what is compared is what k-means maximises."""
        return (rows @ np.asarray(centres).T).max(axis=1).mean()

    ours = partial(spherical_kmeans, *given)
    peers = _checked(flags, lambda p: {"PyTorch": partial(p.kmeans, *given)}, ours, 2e-3, fit)
    return Contest(ours, peers)


def main(arguments: Sequence[str]) -> None:
    flags = command.parse(Flags, __doc__, arguments)
    first, second = flags.filters[0], flags.filters[-1]
    cases = {
        "encoding": (partial(encoding, flags, flags.filters, flags.images), 1),
        "a supervised step": (partial(stepping, flags, flags.filters, 64), supervised.LANES),
    }
    for size, count in [(27, first), (9 * first, second)]:
        build = partial(clustering, flags, size, count, flags.patches)
        cases[f"k-means, {count} of {size} numbers"] = build, 1
    rows = [{"case": k, **contests.apart(f, flags.seconds, n)} for k, (f, n) in cases.items()]
    contests.report("ckn", flags, rows)


if __name__ == "__main__":
    command.execute(main)
