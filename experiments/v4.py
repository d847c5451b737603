"""Predicts visual neurons' responses, in the style of Mairal's V4 model: python -m experiments.v4

Oriented features get sparse codes on a dictionary learned from photographs. The codes are pooled,
and each neuron has a ridge readout. No recordings are public, so the neurons here are simulated, by
a different model: products of Gabor energies, with Poisson noise. For your own, give --responses.
"""

import dataclasses
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from scipy import ndimage

import kernmeta
from experiments.parts import photos
from kernmeta import Episode, Evaluation, Examples, InputError, Tasks, encoders, kernels, priors
from kernmeta.cli import summaries
from kernmeta.cli.flags import option
from kernmeta.convex.problems import numbers
from kernmeta.episodes import sampler, split
from kernmeta.reports import galleries, plots, tables
from kernmeta.sparse import learn_dictionary

_SIDE, _ORIENTATIONS = 32, 8
_MAX_IMAGES = 50_000


@dataclasses.dataclass(frozen=True)
class Flags(summaries.Flags):
    responses: str = option("", "An .npz file of images [n, h, w] and responses [n, neurons].")
    images: int = option(4000, "Stimuli to simulate.", minimum=50, below=_MAX_IMAGES)
    neurons: int = option(120, "Neurons to simulate.", minimum=1)
    atoms: int = option(96, "Of the dictionary.", minimum=1)
    shots: int = option(50, "Trials for a new neuron's readout.", minimum=2, below=1001)
    steps: int = option(1500, "Meta-steps for the prior.", minimum=1)


def simulated(x: np.ndarray, neurons: int, rng: np.random.Generator) -> np.ndarray:
    """Each neuron likes a corner: two edges that meet at an angle, at any of a few near places."""
    down, across = np.indices((_SIDE, _SIDE))[:, None]
    flat, rates = (x - x.mean(axis=(1, 2), keepdims=True)).reshape(len(x), -1), []
    for _ in range(neurons):
        places, drive = (
            rng.normal(_SIDE / 2, 3, (2, 1, 1, 1)) + rng.normal(0, 1.5, (2, 6, 1, 1)),
            1.0,
        )
        for angle in rng.uniform(0, 2 * np.pi) + np.array([0, rng.uniform(np.pi / 3, np.pi)]):
            u, v = down - places[0] - 4 * np.sin(angle), across - places[1] - 4 * np.cos(angle)
            gabor = np.exp(-(u**2 + v**2) / 18 + 1j * (u * np.cos(angle) - v * np.sin(angle)))
            drive = (
                drive * np.abs(flat @ gabor.reshape(6, -1).T) / (flat.std(axis=1) + 0.03)[:, None]
            )
        rates.append(np.sqrt(np.max(drive, axis=1)))
    return rng.poisson(8 * np.transpose(rates) / np.mean(rates, axis=1)).astype(float)


def recorded(path: str) -> tuple[np.ndarray, np.ndarray]:
    try:
        with np.load(Path(path).expanduser()) as file:
            x, y = numbers("images", file["images"]), numbers("responses", file["responses"])
    except (OSError, KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} must hold the arrays images and responses: {error}") from None
    x, y = x.mean(axis=3) if x.ndim == 4 else x, y[:, None] if y.ndim == 1 else y
    if (x.ndim, y.ndim) != (3, 2) or not 50 <= len(x) == len(y) <= _MAX_IMAGES:
        raise InputError(
            f"images {x.shape} and responses {y.shape} must be [n, h, w] and [n, neurons], "
            f"with n from 50 to {_MAX_IMAGES:,}."
        )
    zoom = np.divide(_SIDE, x.shape[1:])
    x = ndimage.gaussian_filter(
        (x - x.min()) / (np.ptp(x) or 1), np.maximum(1 / zoom - 1, 0) / 2, axes=(1, 2)
    )
    return ndimage.zoom(x, (1, *zoom), order=1), y


def oriented(x: np.ndarray) -> np.ndarray:
    """Patches `[n, 7, 7, d]` of smoothed and contrast-normalised gradient orientations."""
    down, across = (
        ndimage.gaussian_filter(np.float32(x), 0.8, order, axes=(1, 2))[..., None]
        for order in np.eye(2, dtype=int)
    )
    angles = np.linspace(0, np.pi, _ORIENTATIONS, endpoint=False, dtype=np.float32)
    maps = np.hypot(down, across) * np.cos(np.arctan2(down, across) - angles) ** 8
    maps = ndimage.gaussian_filter(maps, 1, axes=(1, 2))[:, ::2, ::2]
    maps /= np.sqrt(np.mean(maps**2, axis=(1, 2, 3), keepdims=True)) + 0.003
    windows = np.lib.stride_tricks.sliding_window_view(maps, (4, 4), (1, 2))[:, ::2, ::2]
    return windows.reshape(*windows.shape[:3], -1)


def features(flags: Flags, natural: np.ndarray, x: np.ndarray) -> np.ndarray:
    rows = oriented(natural).reshape(-1, 16 * _ORIENTATIONS)
    dictionary, pooled = (
        learn_dictionary(rows, flags.atoms, steps=2 * flags.atoms, seed=flags.seed),
        [],
    )
    pooling = encoders.ckn.layers.pooling(7, 2)
    for part in np.array_split(x, len(x) // 500 + 1):
        codes = dictionary.encode(oriented(part).reshape(-1, rows.shape[1]), 30).reshape(
            len(part), 7, 7, -1
        )
        pooled.append(np.einsum("ai,bj,nijk->nabk", pooling, pooling, codes, optimize=True))
    return np.concatenate(pooled).reshape(len(x), -1)


def ridge(x: np.ndarray, y: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """Each neuron picks its own penalty, by leaving out one trial at a time."""
    from sklearn.linear_model import RidgeCV

    alphas = x.var(axis=0).sum() * np.logspace(-2, 3, 11)
    return RidgeCV(alphas, alpha_per_target=True).fit(x, y).predict(unseen).reshape(len(unseen), -1)


def correlation(found: np.ndarray, y: np.ndarray) -> Evaluation:
    a, b = (v - v.mean(axis=0) for v in (found, y))
    return Evaluation(
        "correlation", (a * b).sum(axis=0) / (np.sqrt((a * a).sum(0) * (b * b).sum(0)) + 1e-30)
    )


def _trials(data: Any, key: jax.Array, *, shots: int) -> Episode:
    (z, y), keys = map(jax.numpy.asarray, data), jax.random.split(key)
    rows = jax.random.choice(keys[0], len(z), (min(2 * shots, len(z)),), replace=False)
    return split(Examples(z[rows], y[rows, jax.random.randint(keys[1], (), 0, y.shape[1])]), shots)


def adapted(
    flags: Flags, z: np.ndarray, others: np.ndarray, y: np.ndarray, unseen: np.ndarray
) -> Any:
    """MetaProx learns a prior readout, and a subspace to adapt it in, from the other neurons."""
    kernel = kernels.linear() + kernels.constant()
    learner = kernmeta.kernel_learner(encoders.mlp((32,)), kernel, priors.linear())
    tasks = Tasks((np.float32(z), np.float32(others)), sampler(_trials, shots=len(y)))
    optimizer = optax.adam(optax.cosine_decay_schedule(0.01, flags.steps))
    params, state, _ = kernmeta.train(
        learner, tasks, optimizer, steps=flags.steps, batch_size=4, seed=flags.seed
    )

    def predict(support: Any, queries: Any) -> jax.Array:
        model, _ = learner.adapt(params, state, support, jax.random.key(0))
        return learner.predict(params, state, model, queries).scores

    return np.column_stack(
        [jax.jit(predict)((Examples._make([z[: len(y)], own, None])), unseen) for own in y.T]
    )


def work(flags: Flags) -> summaries.Report:
    rng, images = np.random.default_rng(flags.seed), photos.grey(flags.data_dir)
    if flags.responses:
        x, y = recorded(flags.responses)
    else:  # The last fifth, which is the test, comes from other photographs.
        held = len(images) // 5 + 1
        parts = [
            (images[held:], flags.images - flags.images // 5),
            (images[:held], flags.images // 5),
        ]
        x, images = (
            np.concatenate([photos.crops(*part, _SIDE, rng) for part in parts]),
            images[held:],
        )
        y = simulated(x, flags.neurons, rng)
    z, known = (
        features(flags, photos.crops(images, min(len(x), 1000), _SIDE, rng), x),
        len(x) - len(x) // 5,
    )
    z = (z - z[:known].mean(axis=0)) / np.sqrt(z[:known].var(axis=0).sum() + 1e-30)
    inputs = {"sparse codes": z, "pixels": x.reshape(len(x), -1)}
    found = {name: ridge(a[:known], y[:known], a[known:]) for name, a in inputs.items()}
    scores = {name: correlation(values, y[known:]) for name, values in found.items()}
    scores["sparse codes minus pixels"] = scores["sparse codes"].minus(scores["pixels"])
    if (new := y.shape[1] // 4) > 1:
        shots, y = (
            min(flags.shots, known // 2),
            (y - y[:known, new:].mean()) / (y[:known, new:].std() or 1),
        )
        few, truth = y[:shots, :new], y[known:, :new]
        alone = correlation(ridge(z[:shots], few, z[known:]), truth)
        prior = correlation(adapted(flags, z[:known], y[:known, new:], few, z[known:]), truth)
        scores |= {f"{shots} trials, alone": alone, f"{shots} trials, from the prior": prior}
        scores["from the prior minus alone"] = prior.minus(alone)
    liked = {
        f"neuron {i + 1}": x[known:][np.argsort(-values)[:10], ..., None]
        for i, values in enumerate(found["sparse codes"].T[:12])
    }
    means = {name: e.mean for name, e in scores.items()}
    figures = {
        "preferred": galleries.sheet(liked),
        "results": plots.dots("held-out correlation", means),
    }
    table: list = [["recorded neurons" if flags.responses else "simulated neurons", "correlation"]]
    table += [[name, tables.interval(e.mean, e.ci95)] for name, e in scores.items()]
    headline = "v4", "correlation", means["sparse codes"], y.shape[1], flags.steps * (new > 1)
    details = {"correlations": means, "simulated": not flags.responses}
    return summaries.Report(*headline, table, figures, details, scores["sparse codes"].ci95)


STUDY = summaries.Study(__file__, __doc__, Flags, work)

if __name__ == "__main__":
    STUDY.main()
