"""Times whole meta-steps, sampling included: python -m benchmarks.meta_step

Regression is 2-shot Sine as in the paper: 8 queries, 16 tasks, a 1-40-40 ReLU network and Adam.
Classifiers get 5-way 5-shot episodes of 64 synthetic features, with 5 queries a class. The
cases on images have 2 tasks a step; `benchmarks/images.py` describes them.
"""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree
from tqdm import tqdm

from benchmarks import contests, harness, images
from benchmarks.contests import Calls, Contest
from benchmarks.harness import Row
from benchmarks.methods import CASES, Peer
from kernmeta import Learner, Tasks, encoders, tasks
from kernmeta.cli import command
from kernmeta.cli.flags import option
from kernmeta.reports import tables
from kernmeta.training.evaluation import batches
from kernmeta.training.step import Carry
from kernmeta.training.streams import Stream

FEATURES = np.random.default_rng(0).normal(size=(64, 1, 64)).astype(np.float32)
FEATURES = FEATURES + np.random.default_rng(1).normal(size=(64, 20, 64)).astype(np.float32)
PEER_STEPS = 5


@dataclasses.dataclass(frozen=True)
class Flags(harness.Flags):
    methods: tuple[str, ...] = option(
        (*CASES, "conv4_28", "conv4_84"), "What to time.", choices=[*CASES, *images.CASES]
    )
    batch_size: int = option(0, "Tasks in a step; 0 for the case's own.", minimum=0)
    widths: tuple[int, ...] = option(
        (40, 80, 160, 320), "Encoder widths at which MetaProx is set against iMAML.", minimum=1
    )


def distribution(classify: bool) -> Tasks:
    if not classify:
        return tasks.sine(2, 8)
    labels = np.indices(FEATURES.shape[:2])[0].ravel()
    return tasks.classes(FEATURES.reshape(len(labels), -1), labels, ways=5, shots=5, queries=5)


def _layers(tree: PyTree) -> list[np.ndarray]:
    """The weight and bias of each layer, in the order that the peers take them."""
    found = [*tree["encoder"].values(), tree.get("head", tree.get("prior"))]
    return [
        np.array(layer[name])
        for layer in found
        if "weight" in layer and "bias" in layer
        for name in ("weight", "bias")
    ]


def theirs(
    name: str, peer: Peer, learner: Learner, carry: Carry, classify: bool, batch: int
) -> Callable:
    """A call that runs a peer's steps, once its objective and gradient are seen to equal ours."""
    import torch

    from benchmarks.peers import steps

    tensor = partial(torch.tensor, device=harness.torch_device())
    start = _layers(carry.params)
    w = [tensor(a, requires_grad=True) for a in [*start, *[0.0] * peer.extras]]
    objective = peer.objective(steps)
    if peer.exact:
        episodes, keys = jax.tree.map(
            lambda a: a[:batch], next(batches(distribution(classify), 1, 0, Stream.TEST))
        )
        value, grads, rows = harness.objective(learner, carry, episodes, keys)
        loss = objective(
            w, steps.Batch(tensor(rows.x), tensor(rows.y), episodes.support.y.shape[1])
        )
        found = [g.cpu().ravel() for g in torch.autograd.grad(loss, w[: len(start)])]
        expected = np.concatenate([g.ravel() for g in _layers(grads)])
        harness.check_agreement(name, [value], [loss.item()], 1e-3)
        # An interior point blurs the hinge's active set, and with it the gradient.
        harness.check_agreement(
            name, [expected], [torch.cat(found)], 0.1 if "qpth" in peer.packages else 1e-2
        )
    if classify:
        sample = partial(steps.classes, tensor(FEATURES), batch, 5, 5, 5)
    else:
        sample = partial(steps.sine, batch, 2, 8, harness.torch_device())
    return steps.trainer(objective, w + getattr(objective, "parameters", []), sample, PEER_STEPS)


def contest(flags: harness.Flags, method: str, batch: int) -> Contest:
    case = CASES[method]
    learner = case.learner(encoders.mlp((40, 40), "relu"))
    call, block, carry = harness.steps(learner, distribution(case.classify), batch)

    def peers() -> Calls:
        return {
            name: theirs(f"{method}, {name}", peer, learner, carry, case.classify, batch)
            for name, peer in case.peers.items()
            if flags.has(*peer.packages)
        }

    return Contest(call, peers, (block, PEER_STEPS))


def measure(flags: harness.Flags, method: str, batch: int) -> Row:
    if case := images.CASES.get(method):
        batch = batch or 2
        row = contests.apart(partial(images.contest, flags, case, batch), flags.seconds, batch)
    else:
        row = contests.hold(partial(contest, flags, method, batch := batch or 16), flags.seconds)
    ms = {name: 1e3 * seconds for name, seconds in row["seconds"].items()}
    return {"method": method, "batch_size": batch, "ms": ms, **row}


def scaling(flags: Flags, width: int) -> Row:
    """MetaProx's system stays 2 x 2 as the encoder grows. iMAML's is as large as the network."""
    calls = {}
    for method in ("metaprox", "imaml"):
        learner = CASES[method].learner(encoders.mlp((width, width), "relu"))
        calls[method], block, carry = harness.steps(
            learner, distribution(False), flags.batch_size or 16, 25
        )
    ms = {name: 1e3 * t / block for name, t in harness.race(calls, flags.seconds).items()}
    return {"width": width, "parameters": sum(a.size for a in _layers(carry.params)), "ms": ms}


def table(rows: list[Row]) -> str:
    header = ["method", "tasks", "ms a step", "tasks a second", "compile s", "peers: ms (speed-up)"]
    body = [
        [
            *(row["method"], row["batch_size"], row["ms"]["kernmeta"]),
            *(1e3 * row["batch_size"] / row["ms"]["kernmeta"], row["compile_seconds"]),
            "; ".join(
                f"{name} {row['ms'][name]:.3g} ({x:.3g}x)" for name, x in row["ratios"].items()
            ),
        ]
        for row in rows
    ]
    return tables.markdown([header, *body])


def plot(rows: list[Row], growth: list[Row]) -> Any:
    from kernmeta.reports import plots

    figure, axes = plots.panels(2 if growth else 1)
    figure.subplots_adjust(left=1.4 / figure.get_figwidth())
    for name in dict.fromkeys(name for row in rows for name in row["ms"]):
        shown = [row for row in rows if name in row["ms"]]
        axes[0].semilogx(
            [r["ms"][name] for r in shown], [r["method"] for r in shown], "o", label=name
        )
    axes[0].set(xlabel="ms a meta-step")
    if growth:
        for name in growth[0]["ms"]:
            axes[1].loglog(
                [r["parameters"] for r in growth], [r["ms"][name] for r in growth], "o-", label=name
            )
        axes[1].set(xlabel="parameters", ylabel="ms a meta-step")
    for panel in axes:
        plots.legend(panel)
    return figure


def main(arguments: Sequence[str]) -> None:
    flags = command.parse(Flags, __doc__, arguments)
    rows = [measure(flags, name, flags.batch_size) for name in tqdm(flags.methods, file=sys.stderr)]
    print(table(rows))
    for row in rows:
        if share := row["ms"].get("kernmeta's sampling", 0) / row["ms"]["kernmeta"]:
            print(f"{row['method']}: sampling and augmentation take {share:.1%} of a step.")
    growth = [scaling(flags, width) for width in flags.widths if "imaml" in flags.methods]
    if growth:
        body = [[row["parameters"], *row["ms"].values()] for row in growth]
        print(tables.markdown([["parameters", "metaprox ms", "imaml ms"], *body]))
    harness.write("meta_step", flags, {"rows": rows, "scaling": growth}, plot(rows, growth))


if __name__ == "__main__":
    command.execute(main)
