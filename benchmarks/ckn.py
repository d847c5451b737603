"""Times a kernel network beside the same layers in PyTorch: python -m benchmarks.ckn

Two 3x3 layers pool 32x32 colour images by 2 and by 4. The peer takes its best layout and batch.
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks import harness
from kernmeta import losses
from kernmeta.cli import command
from kernmeta.cli.flags import option
from kernmeta.encoders import CKN, Layer
from kernmeta.encoders.ckn import Network, spherical_kmeans
from kernmeta.reports import plots, tables
from kernmeta.training import devices, supervised

_STEPS, _BATCH = 4, 64


@dataclasses.dataclass(frozen=True)
class Flags(harness.Flags):
    filters: tuple[int, ...] = option((64, 256), "Of the two layers.", minimum=1)
    images: int = option(1024, "To encode.", minimum=_BATCH)
    patches: int = option(50_000, "To cluster.", minimum=1000)


def main(arguments: Sequence[str]) -> None:
    flags, rng = command.parse(Flags, __doc__, arguments), np.random.default_rng(0)
    devices.one_for_each_core(supervised.LANES)
    normal: Callable[..., Any] = partial(rng.standard_normal, dtype=np.float32)
    first, second = flags.filters[0], flags.filters[-1]
    network = Network([Layer(first, 3, 2), Layer(second, 3, 4)])
    params: Any = {"filters": [normal((3, 3, 3, first)), np.abs(normal((3, 3, first, second)))]}
    x, head = normal((flags.images, 32, 32, 3)), normal((16 * second, 10)) / 100
    y, model = np.sign(normal((_BATCH, 10))), CKN(network, params, x.shape[1:])

    def scores(p: Any, x: Any) -> Any:
        return network(p, x).reshape(len(x), -1) @ p["head"]

    posed = supervised.posed(
        scores, params | {"head": head}, (x[:_BATCH], y), losses.squared_hinge, _BATCH
    )
    step = harness.steps(*posed, supervised.LANES, _STEPS)[0]
    cases: dict[str, dict[str, Callable]] = {"encoding": {"kernmeta": partial(model, x)}}
    cases["a supervised step"], clusterings = {"kernmeta": step}, {}
    for size, count in [(27, first), (9 * first, second)]:
        rows = normal((flags.patches, size))
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        clusterings[name := f"k-means, {count} of {size} numbers"] = rows, rows[:count], 5
        cases[name] = {"kernmeta": partial(spherical_kmeans, *clusterings[name])}
    if flags.has():
        from benchmarks.peers import ckn as peer

        cases["encoding"] |= peer.encoding(network.layers, params["filters"], x)
        cases["a supervised step"] |= peer.stepping(
            network.layers, params["filters"], head, x[:_BATCH], y
        )
        for name, given in clusterings.items():
            cases[name]["PyTorch"] = partial(peer.kmeans, *given)
    found, lines = [], list[list]([["case", "ms", "fastest peer", "speed-up"]])
    for name, calls in cases.items():
        ours, *theirs = (call() for call in calls.values())
        if calls["kernmeta"] is step:
            ours = losses.squared_hinge(model(x[:_BATCH]) @ head, y).mean()
        if name in clusterings:  # Near ties may go either way, so compare what k-means maximises.
            rows = clusterings[name][0]
            ours, *theirs = ((rows @ np.asarray(c).T).max(axis=1).mean() for c in (ours, *theirs))
        if theirs:
            tolerance = 1e-3 if name in clusterings else 0.01
            harness.check_agreement(name, [ours] * len(theirs), theirs, tolerance)
        row = harness.per_step(
            harness.race(calls, flags.seconds), _STEPS if calls["kernmeta"] is step else 1, 1
        )
        best = min(row["speedup"], key=row["speedup"].get, default=None)
        lines.append([name, row["ms"]["kernmeta"], best, row["speedup"].get(best)])
        found.append({"case": name, **row})
    print(tables.markdown(lines))
    figure = plots.dots("speed-up", {line[0]: line[3] or np.nan for line in lines[1:]})
    harness.write("ckn", flags, {"rows": found}, figure)


if __name__ == "__main__":
    command.execute(main)
