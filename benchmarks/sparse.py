"""Times the Lasso path, path coding and dictionary learning: python -m benchmarks.sparse

The peers are scikit-learn and SPAMS. Patches are from T91 with --data_dir, and otherwise from the
two photographs that scikit-learn ships.
"""

import dataclasses
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.harness import Row
from experiments.parts import photos
from kernmeta.cli import command, summaries
from kernmeta.cli.flags import option
from kernmeta.reports import plots, tables
from kernmeta.sparse import Dictionary, PathCoding, lasso_path, learn_dictionary

_PARTS = ("path", "flows", "dictionary")
_L1 = 0.15


@dataclasses.dataclass(frozen=True)
class Flags(harness.Flags):
    parts: tuple[str, ...] = option(_PARTS, "Which.", choices=_PARTS)
    shapes: tuple[int, ...] = option(
        (50, 10, 2000, 500, 200, 500, 200, 5000), "Rows and columns of each path.", minimum=1
    )
    nodes: int = option(1000, "Of the graph, which has five times as many arcs.", minimum=12)
    atoms: int = option(256, "Of a dictionary of 8x8 patches.", minimum=1)
    batches: int = option(
        300, "Of 512 patches, for SPAMS; scikit-learn gets a twentieth.", minimum=1
    )
    data_dir: str = option("", "Holds super_resolution/T91.")


def _row(case: str, times: dict[str, float], **more: Any) -> Row:
    peers = {name: t for name, t in times.items() if name != "kernmeta"}
    fastest = min(peers, key=peers.__getitem__, default=None)
    speedup = fastest and peers[fastest] / times["kernmeta"]
    return {"case": case, "seconds": times, "fastest": fastest, "speedup": speedup, **more}


def path(flags: Flags) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for n, p in zip(flags.shapes[::2], flags.shapes[1::2], strict=False):
        x = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
        y = x @ (rng.normal(size=p) * (rng.random(p) < 0.2)) + rng.normal(size=n)
        calls: dict[str, Callable] = {"kernmeta": partial(lasso_path, x, y)}
        for gram in [None, True][: flags.finds("sklearn") * (1 + (p <= 2000))]:
            from sklearn.linear_model import lars_path

            name = "lars_path with a Gram" if gram else "lars_path"
            calls[name] = partial(
                lars_path, np.asfortranarray(x), y, Gram=gram, method="lasso", max_iter=10**5
            )
            (alphas, _, coefs), ours = calls[name](), calls["kernmeta"]()
            harness.check_agreement(name, [ours.at(n * alphas[-2])], [coefs[:, -2]], 1e-6)
        yield _row(f"path, {n} x {p}", harness.race(calls, flags.seconds))


def flows(flags: Flags) -> Iterator[Row]:
    rng, p = np.random.default_rng(0), flags.nodes
    pairs = np.column_stack(np.triu_indices(p, 1))
    coding, v = PathCoding(p, rng.choice(pairs, 5 * p, replace=False)), rng.normal(size=p)
    calls = {name: partial(getattr(coding, name), v) for name in ("norm", "dual_norm")}
    calls["cover"] = partial(coding.cover, v * (np.abs(v) > 1))
    calls |= {name: partial(getattr(coding, name), v, 0.3) for name in ("prox", "cover_prox")}
    for name, seconds in harness.race(calls, flags.seconds).items():
        yield _row(f"{name}, {p} nodes", {"kernmeta": seconds})


def _patches(images: list[np.ndarray], count: int) -> np.ndarray:
    x = photos.crops(images, count, 8, np.random.default_rng(0)).reshape(count, -1)
    x = x - x.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    return (x / np.maximum(lengths, 1e-9))[lengths[:, 0] > 0.05]


def _sklearn(x: np.ndarray, atoms: int, batches: int) -> np.ndarray:
    from sklearn.decomposition import MiniBatchDictionaryLearning

    options = {"alpha": _L1, "batch_size": 512, "max_iter": 1, "max_no_improvement": None, "tol": 0}
    model = MiniBatchDictionaryLearning(atoms, n_jobs=-1, random_state=0, **options)
    return model.fit(np.resize(x, (512 * -(-batches // 20), x.shape[1]))).components_


def _spams(x: np.ndarray, atoms: int, batches: int) -> np.ndarray:
    import spams

    return spams.trainDL(x.T, K=atoms, lambda1=_L1, batchsize=512, iter=batches, verbose=False).T


def dictionary(flags: Flags) -> Iterator[Row]:
    """Ours gets the fewest steps, of a doubling series, that match a peer on other photographs."""
    images = photos.grey(flags.data_dir)
    held = len(images) // 5 + 1
    x, unseen = _patches(images[held:], 512 * flags.batches), _patches(images[:held], 3000)
    with summaries.Clock().running() as clock:
        np.asarray(learn_dictionary(x, flags.atoms, l1=_L1, steps=1).atoms)

    def trial(learn: Callable[[], Any]) -> tuple[float, float]:
        began, atoms = time.perf_counter(), np.asarray(learn(), np.float32)
        return time.perf_counter() - began, Dictionary(atoms, _L1).objective(unseen, 100)

    def ours(steps: int) -> tuple[float, float]:
        return trial(lambda: learn_dictionary(x, flags.atoms, l1=_L1, steps=steps).atoms)

    peers = {
        name: f for name, f in {"sklearn": _sklearn, "spams": _spams}.items() if flags.finds(name)
    }
    for name, peer in peers.items():
        seconds, goal = trial(partial(peer, x, flags.atoms, flags.batches))
        for steps in np.ceil(flags.batches * 2 ** np.arange(-6, 2.1, 0.5)).astype(int).tolist():
            if (found := ours(steps))[1] <= goal:
                times = {"kernmeta": found[0], name: seconds}
                yield _row(
                    f"dictionary, {name}", times, objective=goal, compile_seconds=clock.compiling
                )
                break
        else:
            yield _row(f"dictionary, which did not match {name}", {"kernmeta": found[0]})
    if not peers:
        yield _row("dictionary", {"kernmeta": ours(flags.batches)[0]})


def main(arguments: Sequence[str]) -> None:
    flags, parts = command.parse(Flags, __doc__, arguments), (path, flows, dictionary)
    with warnings.catch_warnings(action="ignore"):  # Peers warn of their own rough steps.
        rows = [row for part in parts if part.__name__ in flags.parts for row in part(flags)]
    lines = ([r["case"], r["seconds"]["kernmeta"], r["fastest"], r["speedup"]] for r in rows)
    print(tables.markdown([["case", "seconds", "fastest peer", "speed-up"], *lines]))
    figure = plots.dots("seconds", {row["case"]: row["seconds"]["kernmeta"] for row in rows})
    harness.write("sparse", flags, {"rows": rows}, figure)


if __name__ == "__main__":
    command.execute(main)
