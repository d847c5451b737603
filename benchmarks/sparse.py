"""Times the Lasso path, path coding and dictionary learning: python -m benchmarks.sparse

The peers are scikit-learn and SPAMS. Patches are from T91 with --data_dir, and otherwise from the
two photographs that scikit-learn ships.
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks import contests, harness
from benchmarks.contests import Calls, Contest
from experiments.parts import photos
from kernmeta import KernmetaError
from kernmeta.cli import command
from kernmeta.cli.flags import option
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


def path(flags: harness.Flags, n: int, p: int) -> Contest:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    y = x @ (rng.normal(size=p) * (rng.random(p) < 0.2)) + rng.normal(size=n)

    def peers() -> Calls:
        calls = {}
        for gram in [None, True][: flags.finds("sklearn") * (1 + (p <= 2000))]:
            from sklearn.linear_model import lars_path

            name = "lars_path with a Gram" if gram else "lars_path"
            calls[name] = partial(
                lars_path, np.asfortranarray(x), y, Gram=gram, method="lasso", max_iter=10**5
            )
            (alphas, _, coefs), ours = calls[name](), lasso_path(x, y)
            harness.check_agreement(name, [ours.at(n * alphas[-2])], [coefs[:, -2]], 1e-6)
        return calls

    return Contest(partial(lasso_path, x, y), peers)


def flow(function: str, nodes: int) -> Contest:
    rng, pairs = np.random.default_rng(0), np.column_stack(np.triu_indices(nodes, 1))
    coding = PathCoding(nodes, rng.choice(pairs, 5 * nodes, replace=False))
    v = rng.normal(size=nodes)
    given: dict[str, list] = {
        "cover": [v * (np.abs(v) > 1)],
        "prox": [v, 0.3],
        "cover_prox": [v, 0.3],
    }
    return Contest(partial(getattr(coding, function), *given.get(function, [v])))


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


def dictionary(flags: Flags, peer: str, batches: int) -> Contest:
    """Ours gets the fewest steps, of a rising series, that match the peer on other photographs."""
    images = photos.grey(flags.data_dir)
    if len(images) < 10:  # One photograph says too little of another, so strips stand for them.
        images = [strip for image in images for strip in np.array_split(image, 20)]
        images = [images[i] for i in np.random.default_rng(0).permutation(len(images))]
    held = len(images) // 5 + 1
    x, unseen = _patches(images[held:], 512 * batches), _patches(images[:held], 3000)

    def ours(steps: int) -> Any:
        return learn_dictionary(x, flags.atoms, l1=_L1, steps=steps).atoms

    def objective(atoms: Any) -> float:
        return Dictionary(np.asarray(atoms, np.float32), _L1).objective(unseen, 100)

    if not flags.finds(peer):
        return Contest(partial(ours, batches))
    theirs = partial({"sklearn": _sklearn, "spams": _spams}[peer], x, flags.atoms, batches)
    goal = objective(theirs())
    for steps in np.unique(np.ceil(batches * 2 ** np.arange(-6, 2.1, 0.5))).astype(int).tolist():
        if objective(ours(steps)) <= goal:
            return Contest(partial(ours, steps), lambda: {peer: theirs})
    raise KernmetaError(f"{steps} steps did not reach the objective of {peer}.")


def main(arguments: Sequence[str]) -> None:
    flags = command.parse(Flags, __doc__, arguments)
    shapes = zip(flags.shapes[::2], flags.shapes[1::2], strict=False)
    functions = "norm", "dual_norm", "cover", "prox", "cover_prox"
    parts: dict[str, dict[str, Callable]] = {
        "path": {f"path, {n} x {p}": partial(path, flags, n, p) for n, p in shapes},
        "flows": {f"{f}, {flags.nodes} nodes": partial(flow, f, flags.nodes) for f in functions},
        "dictionary": {
            f"dictionary, {peer}": partial(dictionary, flags, peer, flags.batches)
            for peer in ("sklearn", "spams")
        },
    }
    cases = (case for part in flags.parts for case in parts[part].items())
    rows = [{"case": name, **contests.hold(build, flags.seconds)} for name, build in cases]
    contests.report("sparse", flags, rows)


if __name__ == "__main__":
    command.execute(main)
