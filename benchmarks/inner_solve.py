"""Times the inner solve, given the Gram: python -m benchmarks.inner_solve"""

import dataclasses
import itertools
import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array
from tqdm import tqdm

from benchmarks import harness, unrolled
from benchmarks.contests import Calls, Contest
from benchmarks.harness import Row
from kernmeta import linalg, solve_dual
from kernmeta.cli import command
from kernmeta.cli.flags import option
from kernmeta.losses import LOSSES
from kernmeta.reports import tables

# Each loss's peers, with the packages that they need beyond PyTorch.
PEERS: dict[str, dict[str, tuple[str, ...]]] = {
    "square": {"linalg_solve": ()},
    "softmax": {"newton": (), "cvxpylayers": ("cvxpylayers",)},
    "hinge": {"qpth": ("qpth",)},
}


@dataclasses.dataclass(frozen=True)
class Flags(harness.Flags):
    losses: tuple[str, ...] = option(tuple(LOSSES), "The losses.", choices=LOSSES)
    ways: tuple[int, ...] = option((5, 20), "The numbers of classes.", minimum=2)
    shots: tuple[int, ...] = option((1, 5), "The examples of each.", minimum=1)
    batches: tuple[int, ...] = option((4,), "The tasks solved at once.", minimum=1)
    strength: float = option(1.0, "The strength.", minimum=1e-3)
    unrolled: bool = option(True, "Also differentiate through the steps of a plain solver.")
    peer_limit: int = option(2000, "The largest rows x classes for iterative peers.", minimum=0)


def problem(ways: int, shots: int, batch: int) -> list[np.ndarray]:
    """Grams, priors, labels and a cotangent. The Grams are cosines of ReLU features, all near 1."""
    rng, labels = np.random.default_rng([ways, shots, batch]), np.tile(np.arange(ways), shots)
    centres = 1 + 0.7 * rng.normal(size=640) + 0.5 * rng.normal(size=(batch, ways, 640))
    z = np.maximum(centres[:, labels] + 0.8 * rng.normal(size=(batch, len(labels), 640)), 0)
    z = linalg.unit_rows(z)
    prior, cotangent = rng.normal(size=(2, batch, len(labels), ways))
    targets = np.tile(np.eye(ways)[labels], (batch, 1, 1))
    return [a.astype(np.float32) for a in (z @ z.swapaxes(1, 2), 0.3 * prior, targets, cotangent)]


def with_backward(solve: Callable[[Array, Array, Array], Array]) -> Callable:
    """The dual, and the gradients in the Gram and the prior, for a batch."""

    def both(gram: Array, prior: Array, targets: Array, cotangent: Array) -> tuple[Array, ...]:
        dual, backward = jax.vjp(lambda k, p: solve(k, p, targets), gram, prior)
        return dual, *backward(cotangent)

    return jax.vmap(both)


def comparable(answer: Sequence[Any]) -> list[np.ndarray]:
    """A Gram can only change symmetrically, so only that part of its gradient has a meaning."""
    dual, dgram, dprior = (np.asarray(a.cpu() if hasattr(a, "cpu") else a) for a in answer)
    return [dual, dgram + dgram.swapaxes(1, 2), dprior]


def solver(loss: str, strength: float) -> Callable[[Array, Array, Array], Array]:
    return lambda gram, prior, y: (
        solve_dual(gram, y, loss=loss, strength=strength, prior=prior).value
    )


def peers(flags: Flags, loss: str, host: list[np.ndarray], answer: Sequence[Any]) -> Calls:
    """Both passes of each peer that is installed, and has the problem in its reach."""
    calls, ours = {}, comparable(answer)
    for name, packages in PEERS[loss].items():
        if flags.has(*packages) and (loss == "square" or host[1][0].size <= flags.peer_limit):
            from benchmarks.peers import solvers

            build, device = getattr(solvers, name), harness.torch_device()
            calls[name] = solvers.both_passes(build, host, flags.strength, device)
            theirs, what = comparable(calls[name]()), f"{name} on {host[1].shape} scores"
            harness.check_agreement(what, ours[:1], theirs[:1], 0.01)
            # An interior point leaves the hinge's active set blurred, and with it the gradient.
            harness.check_agreement(what, ours[1:], theirs[1:], 0.2)
    return calls


def contest(flags: Flags, loss: str, ways: int, shots: int, batch: int) -> Contest:
    arrays = jax.device_put(host := problem(ways, shots, batch))
    ours = partial(jax.jit(with_backward(solver(loss, flags.strength))), *arrays)
    return Contest(ours, lambda: peers(flags, loss, host, ours()))


def measure(flags: Flags, loss: str, ways: int, shots: int, batch: int) -> Row:
    solve = solver(loss, flags.strength)
    host = problem(ways, shots, batch)
    arrays = jax.device_put(host)
    forward, _ = harness.compiled(jax.vmap(solve), *arrays[:3])
    both, seconds = harness.compiled(with_backward(solve), *arrays)
    answer = both(*arrays)
    calls: dict[str, Callable] = {
        "forward": partial(forward, *arrays[:3]),
        "implicit": partial(both, *arrays),
    }
    row: Row = {"loss": loss, "ways": ways, "shots": shots, "batch": batch}
    row |= {"compile_seconds": seconds, "megabytes": {"implicit": _megabytes(both)}}

    if flags.unrolled:
        plain, row["unrolled_steps"] = unrolled.matching(
            loss, flags.strength, arrays[:3], answer[0]
        )
        program, _ = harness.compiled(with_backward(plain), *arrays)
        calls["unrolled"], row["megabytes"]["unrolled"] = (
            partial(program, *arrays),
            _megabytes(program),
        )

    theirs = peers(flags, loss, host, answer)
    row["ms"] = {n: 1e3 * t for n, t in harness.race({**calls, **theirs}, flags.seconds).items()}
    if theirs:
        row["peer"] = min(theirs, key=row["ms"].get)
        row["speedup"] = row["ms"][row["peer"]] / row["ms"]["implicit"]
    return row


def _megabytes(program: Any) -> float:
    return program.memory_analysis().temp_size_in_bytes / 1e6


def table(rows: list[Row]) -> str:
    header = ["loss", "ways", "shots", "batch", "forward ms", "+ backward ms", "MB", "compile s"]
    header += ["unrolled ms", "unrolled MB", "fastest peer", "its ms", "speed-up"]
    body = [
        [
            *(row[name] for name in header[:4]),
            *(row["ms"]["forward"], row["ms"]["implicit"], row["megabytes"]["implicit"]),
            *(row["compile_seconds"], row["ms"].get("unrolled"), row["megabytes"].get("unrolled")),
            *(row.get("peer"), row["ms"].get(row.get("peer")), row.get("speedup")),
        ]
        for row in rows
    ]
    return tables.markdown([header, *body])


def plot(rows: list[Row], losses: Sequence[str]) -> Any:
    from kernmeta.reports import plots

    figure, axes = plots.panels(len(losses))
    for panel, loss in zip(axes, losses, strict=True):
        for name in ("implicit", "unrolled", *PEERS[loss]):
            shown = [row for row in rows if row["loss"] == loss and name in row["ms"]]
            if shown:
                sizes = [row["ways"] ** 2 * row["shots"] for row in shown]
                panel.loglog(sizes, [r["ms"][name] / r["batch"] for r in shown], "o", label=name)
        panel.set(title=loss, xlabel="rows x classes", ylabel="forward + backward, ms a task")
        plots.legend(panel)
    return figure


def main(arguments: Sequence[str]) -> None:
    flags = command.parse(Flags, __doc__, arguments)
    cases = list(itertools.product(flags.losses, flags.ways, flags.shots, flags.batches))
    rows = [measure(flags, *case) for case in tqdm(cases, unit="case", file=sys.stderr)]
    print(table(rows))
    summary = {}
    for loss in flags.losses:
        if ratios := [row["speedup"] for row in rows if row["loss"] == loss and "speedup" in row]:
            mean = statistics.geometric_mean(ratios)
            summary[loss] = {"geometric_mean": mean, "worst": min(ratios)}
            print(
                f"{loss}: {mean:.3g}x the best peer (geometric mean), at worst {min(ratios):.3g}x"
            )
    harness.write(
        "inner_solve", flags, {"summary": summary, "rows": rows}, plot(rows, flags.losses)
    )


if __name__ == "__main__":
    command.execute(main)
