"""What a kernel network keeps and what it ignores: python -m experiments.ckn_stability

After Bietti and Mairal (2019), on real digits: MNIST with --data_dir, and else scikit-learn's.
Distances are the exact kernel's, relative to the representation's length.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree
from scipy import ndimage

from kernmeta import datasets, linalg
from kernmeta.cli import summaries
from kernmeta.cli.flags import option
from kernmeta.encoders import Layer, ckn, convolution, learn_ckn
from kernmeta.encoders.ckn import exact, layers
from kernmeta.errors import require
from kernmeta.reports import galleries, plots

_SIGMA = 0.65


@dataclasses.dataclass(frozen=True)
class Flags(summaries.Flags):
    images: int = option(16, "Digits to average over.", minimum=2, below=500)
    side: int = option(24, "Their size, in pixels.", minimum=12, below=49)
    pools: tuple[int, ...] = option((1, 3, 6), "The last layer's pooling.", minimum=1)
    sizes: tuple[int, ...] = option((3, 5, 7), "Both layers' patches.", minimum=1)
    amounts: tuple[float, ...] = option((0.25, 0.5, 1.0, 2.0), "Pixels of movement.", minimum=0)
    steps: int = option(500, "Of recovery.", minimum=1)


def digits(flags: Flags) -> np.ndarray:
    if flags.data_dir:
        x = datasets.read_mnist(flags.data_dir)[0].pixels[:1000] / 255
    else:
        x = (
            np.pad(
                require("sklearn.datasets", "tables").load_digits().images[:1000],
                [(0, 0), (2, 2), (2, 2)],
            )[..., None]
            / 16
        )
    return np.asarray(ndimage.zoom(x, (1, *[flags.side / x.shape[1]] * 2, 1), order=1), np.float32)


def network(size: int = 3, pool: int = 3) -> ckn.Network:
    return ckn.Network([Layer(32, size, 2, _SIGMA), Layer(64, size, pool, _SIGMA)])


def moved(x: np.ndarray, amount: float, smooth: bool, seed: int) -> np.ndarray:
    """Each image moved by a random smooth field or a constant one, of that root mean square."""
    field = np.random.default_rng(seed).normal(size=(2, *x.shape))
    field = ndimage.gaussian_filter(field, 3, axes=(2, 3)) if smooth else field[:, :, :1, :1]
    field = field / np.sqrt((field**2).sum(axis=0).mean(axis=(1, 2), keepdims=True))
    places = np.indices(x.shape, float)
    places[1:3] += amount * field
    return ndimage.map_coordinates(x, places, order=1)


def distances(flags: Flags, net: ckn.Network, x: np.ndarray, smooth: bool) -> list[float]:
    kernel, found = functools.partial(ckn.exact_kernel, net), []
    own = kernel(x, x)
    for other in (moved(x, amount, smooth, flags.seed) for amount in flags.amounts):
        squares = np.maximum(own + kernel(other, other) - 2 * kernel(x, other), 0)
        found.append(float(np.sqrt(squares / own).mean()))
    return found


def rotations(model: ckn.CKN, x: np.ndarray) -> dict[str, tuple[np.ndarray, list[float]]]:
    """Features averaged over a group of rotations do not change under that group."""
    angles, curves = np.arange(0, 360, 15), {}
    z = np.stack([model(ndimage.rotate(x, a, (1, 2), reshape=False, order=1)) for a in angles])
    for order in (1, 4, 12):
        pooled = np.mean([np.roll(z, k, axis=0) for k in range(0, 24, 24 // order)], axis=0)
        change = np.linalg.norm(pooled - pooled[0], axis=2) / np.linalg.norm(pooled[0], axis=1)
        curves[f"{order} rotations"] = angles[:7], change.mean(axis=1)[:7].tolist()
    return curves


def recover(model: ckn.CKN, x: np.ndarray, steps: int) -> np.ndarray:
    """The images whose features come nearest to those of `x`, by descent from a grey one."""
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, steps))

    @jax.jit
    def run(params: PyTree, goal: Array, start: Array) -> Array:
        features = functools.partial(model.network.apply, model.network.project(params["filters"]))

        def step(_: Array, carry: tuple) -> tuple:
            slope = jax.grad(lambda x: jnp.sum((features(x).reshape(goal.shape) - goal) ** 2))(
                carry[0]
            )
            update, state = optimizer.update(slope, carry[1])
            return jnp.clip(carry[0] + update, 0, 1), state

        return jax.lax.fori_loop(0, steps, step, (start, optimizer.init(start)))[0]

    return np.asarray(run(model.params, model(x), np.full_like(x, 0.1)))


def norms(x: np.ndarray, seed: int) -> dict[str, tuple[Any, list[float]]]:
    """Bounds on the norm, in the kernel's space, of a CNN with random weights of growing size.

    Its activation is `|patch| s(<w, patch> / |patch|)`, with `s(u) = (u + u^2) / 2` like a smooth
    ReLU. The upper bound is Bietti and Mairal's. The lower is the norm of the least function that
    agrees with the CNN on the images.
    """
    net, rng, alpha = network(), np.random.default_rng(seed), _SIGMA**-2
    first, second = rng.normal(size=(3, 3, 1, 4)) / 6, rng.normal(size=(3, 3, 4, 4)) / 6
    lengths = jax.jit(lambda x: jax.lax.map(lambda a: exact.compare(net, a, a)[1], x))(x)
    gram = np.stack([ckn.exact_kernel(net, np.broadcast_to(a, x.shape), x) for a in x]).astype(
        float
    )

    def inflated(
        square: float,
    ) -> float:  # The sum of `a_j^2 / b_j square^j`, for `k = sum b_j u^j`.
        return np.exp(alpha) / 4 * (square / alpha + 2 * (square / alpha) ** 2)

    scales, upper, lower = (0.25, 0.5, 1, 2), [], []
    for scale in scales:
        z: Any = x
        for w, length, layer in zip((first, second), lengths, net.layers, strict=True):
            u = linalg.divide(
                convolution.convolve(z, jnp.float32(scale * w), border=1), length[..., None]
            )
            z = layers.pool(length[..., None] * (u + u**2) / 2, layer.pool)
        z = np.reshape(z, (len(x), -1))
        values = z @ z[0] / np.linalg.norm(z[0])  # The last layer's weights have length 1.
        spectral = np.linalg.norm(second.reshape(9, 4, 4), 2, axis=(1, 2))
        upper.append(
            inflated(scale**2 * np.sum(spectral**2) * inflated(scale**2 * np.sum(first**2))) ** 0.5
        )
        lower.append(float(values @ np.linalg.solve(gram, values)) ** 0.5)
    return {"upper bound": (scales, upper), "lower bound": (scales, lower)}


def work(flags: Flags) -> summaries.Report:
    every = digits(flags)
    x, pools = every[: flags.images], {f"pooling {p}": network(pool=p) for p in flags.pools}
    sizes = {f"patches of {size}": network(size) for size in flags.sizes}
    models = {
        k: learn_ckn(every, n.layers, input="raw", patches=10_000, seed=flags.seed)
        for k, n in pools.items()
    }
    studies: dict[str, Any] = {
        title: {
            name: (flags.amounts, distances(flags, net, x, smooth)) for name, net in nets.items()
        }
        for title, nets, smooth in [
            ("translation", pools, False),
            ("deformation", pools, True),
            ("deformation, by patch", sizes, True),
        ]
    }
    studies["rotation"], studies["norm"] = (
        rotations(list(models.values())[-1], x),
        norms(x, flags.seed),
    )
    recovered = {name: recover(model, x[:8], flags.steps) for name, model in models.items()}
    errors = {
        k: float(np.linalg.norm(r - x[:8]) / np.linalg.norm(x[:8])) for k, r in recovered.items()
    }

    figure, panels = plots.panels(len(studies))
    axes = {"rotation": "degrees", "norm": "the weights' scale"}
    for panel, (title, curves) in zip(panels, studies.items(), strict=True):
        kind = {"yscale": "log"} if title == "norm" else {"ylabel": "relative distance"}
        plots.lines(panel, curves, title=title, xlabel=axes.get(title, "pixels"), **kind)
    details = {title: {name: y for name, (_, y) in c.items()} for title, c in studies.items()}
    table: list = [["study", "network", "values"]]
    table += [
        [t, n, " ".join(f"{v:.3g}" for v in y)] for t, c in details.items() for n, y in c.items()
    ]
    table += [["recovery's relative error", name, error] for name, error in errors.items()]
    figures = {
        "stability": figure,
        "recovery": galleries.sheet({"digit": x[:8], **recovered}, False),
    }
    headline = "ckn", "distance", details["translation"][list(pools)[-1]][-1], len(x), flags.steps
    return summaries.Report(*headline, table, figures, {**details, "recovery": errors})


STUDY = summaries.Study(__file__, __doc__, Flags, work)

if __name__ == "__main__":
    STUDY.main()
