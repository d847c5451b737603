"""Enlarges pictures by a kernel network: python -m experiments.super_resolution --data_dir=DIR

It trains on T91 and is tested on Set5 and Set14, beside bicubic interpolation and a ReLU network of
equal cost. Both see the small image, less its local mean, and correct the bicubic enlargement.
"""

import dataclasses
import functools
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree
from PIL import Image
from scipy import ndimage

from experiments.parts import photos, resampling
from experiments.parts.resampling import Plane
from kernmeta import InputError, losses, storage
from kernmeta.cli import summaries
from kernmeta.cli.flags import option
from kernmeta.datasets import pictures
from kernmeta.encoders import Layer, ckn, convolution, learn_ckn
from kernmeta.reports import plots
from kernmeta.training import supervised

_CROP, _TILE, _UNIT = 20, 120, 32.0
_MAX_PIXELS = 2**27  # Of an enlargement.


@dataclasses.dataclass(frozen=True)
class Flags(summaries.Flags):
    scales: tuple[int, ...] = option((2, 3), "Each gets networks of its own.", minimum=2, below=9)
    methods: tuple[str, ...] = option(("ckn", "cnn"), "Which to train.", choices=("ckn", "cnn"))
    filters: int = option(48, "In each layer.", minimum=1)
    layers: int = option(4, "Of 3x3 patches.", minimum=1, below=10)
    steps: int = option(4000, "Of training.", minimum=1)
    batch_size: int = option(8, "Crops in a step.", minimum=1)
    learning_rate: float = option(0.01, "At its peak.", minimum=0)
    cnn_rate: float = option(0.003, "The ReLU network's.", minimum=0)
    crops: int = option(10_000, "Crops to train on.", minimum=1)
    picture: str = option("", "Your own, to be saved enlarged by each scale.")
    model: str = option("", "A ckn_x2.safetensors from an earlier run: enlarge --picture with it.")


def _detail(small: Plane) -> np.ndarray:
    return np.asarray((small - ndimage.uniform_filter(small, 5)) / _UNIT, np.float32)[..., None]


def _examples(images: list[Plane], scale: int, count: int, rng: Any) -> tuple[np.ndarray, ...]:
    """Crops of inputs, and of what bicubic misses, from the images in all eight orientations."""
    turned = [np.rot90(a, k) for image in images for a in (image, image.T) for k in range(4)]
    maps = []
    for small, truth in (resampling.pair(image, scale) for image in turned):
        missed = (truth - resampling.bicubic(small, scale)).reshape(len(small), scale, -1, scale)
        missed = missed.swapaxes(1, 2).reshape(*small.shape, -1) / _UNIT
        maps.append(np.concatenate([_detail(small), missed], axis=2, dtype=np.float32))
    drawn = photos.crops(maps, count, _CROP, rng)
    return drawn[..., :1].copy(), drawn[..., 1:].reshape(count, -1)


def _ckn(params: PyTree, x: Array) -> Array:
    return ckn.Network([Layer(w.shape[3]) for w in params["filters"]])(params, x) @ params["head"]


def _cnn(params: PyTree, x: Array) -> Array:
    """A 1x1 convolution stands where the kernel network has its projection."""
    for w, bias, mixing in params["layers"]:
        x = jax.nn.relu(convolution.convolve(x, w, border=1) + bias) @ mixing
    return x @ params["head"]


def train(flags: Flags, method: str, x: np.ndarray, y: np.ndarray) -> PyTree:
    width, rng = flags.filters, np.random.default_rng(flags.seed)
    params: PyTree = {"head": np.zeros((width, y.shape[1] // _CROP**2))}
    if method == "ckn":
        layers = [Layer(width)] * flags.layers
        params |= learn_ckn(x[:200], layers, input="raw", patches=20_000, seed=flags.seed).params
    else:
        filters = (
            rng.normal(0, (4.5 * c) ** -0.5, (3, 3, c, width))
            for c in [1, *[width] * (flags.layers - 1)]
        )
        params["layers"] = [(w, np.zeros((1, 1, 1, width)), np.eye(width)) for w in filters]
    network, rate = (_ckn, flags.learning_rate) if method == "ckn" else (_cnn, flags.cnn_rate)
    schedule = optax.warmup_cosine_decay_schedule(0, rate, flags.steps // 30, flags.steps)
    return supervised.fit(
        lambda params, x: network(params, x).reshape(len(x), -1),
        jax.tree.map(jnp.float32, params),
        (x, y),
        losses.squared_error,
        optax.chain(optax.adam(schedule, b2=0.99), ckn.on_sphere()),
        steps=flags.steps,
        batch_size=flags.batch_size,
        seed=flags.seed,
    )


def enlarge(params: PyTree, small: Plane) -> Plane:
    """In overlapping tiles of one shape, so that any size takes one program and little memory."""
    network: Callable = _compiled("filters" in params)
    scale, (h, w) = round(params["head"].shape[1] ** 0.5), small.shape
    rim = len(params.get("filters") or params["layers"])
    step, found = _TILE - 2 * rim, resampling.bicubic(small, scale)
    x = np.pad(_detail(small), [(rim, _TILE), (rim, _TILE), (0, 0)], "symmetric")
    for top in range(0, h, step):
        for left in range(0, w, step):
            tile = np.asarray(network(params, x[None, top : top + _TILE, left : left + _TILE]))[0]
            tile = tile[rim:-rim, rim:-rim].reshape(step, step, scale, scale).swapaxes(1, 2)
            part = found[scale * top : scale * (top + step), scale * left : scale * (left + step)]
            part += _UNIT * tile.reshape(scale * step, -1)[: len(part), : part.shape[1]]
    return found


@functools.cache
def _compiled(kernel: bool) -> Callable:
    return jax.jit(_ckn if kernel else _cnn)


def enlarged(params: PyTree, image: Image.Image) -> bytes:
    """A PNG file. Only the brightness goes through the network."""
    bright, *colours = image.convert("YCbCr").split()
    large = Image.fromarray(
        np.clip(enlarge(params, np.asarray(bright, float)), 0, 255).round().astype(np.uint8)
    )
    planes, file = (
        [large, *(c.resize(large.size, Image.Resampling.BICUBIC) for c in colours)],
        io.BytesIO(),
    )
    Image.merge("YCbCr", planes).convert("RGB").save(
        file, "png", icc_profile=image.info.get("icc_profile")
    )
    return file.getvalue()


def _picture(flags: Flags, scale: int) -> Image.Image:
    image = pictures.whole(Path(flags.picture).expanduser(), 3)
    if image.width * image.height * scale**2 > _MAX_PIXELS:
        raise InputError(f"Enlarged, {flags.picture} would pass {_MAX_PIXELS:,} pixels. Crop it.")
    return image


def reuse(flags: Flags) -> summaries.Report:
    arrays, facts = storage.load(Path(flags.model).expanduser())
    if not (flags.picture and "scale" in facts):
        raise InputError("--model takes a file that this experiment wrote, and needs --picture.")
    params = {
        "head": arrays["head"],
        "filters": [arrays[f"filters/{i}"] for i in range(len(arrays) - 1)],
    }
    name = f"enlarged_x{facts['scale']}.png"
    files = {name: enlarged(params, _picture(flags, facts["scale"]))}
    return summaries.Report("ckn", "psnr", None, 1, 0, [["wrote"], [name]], {}, files=files)


def work(flags: Flags) -> summaries.Report:
    if flags.model:
        return reuse(flags)
    own = flags.picture and _picture(flags, max(flags.scales))
    sets = {
        name: [resampling.luminance(f) for f in photos.folder(flags.data_dir, name)]
        for name in ("T91", "Set5", "Set14")
    }
    images = sets.pop("T91")
    sets["validation"] = images[::15]
    del images[::15]
    scores, files = dict[str, dict[str, float]](), dict[str, bytes]()
    for scale in flags.scales:
        data = _examples(images, scale, flags.crops, np.random.default_rng(flags.seed))
        models = {method: train(flags, method, *data) for method in flags.methods}
        methods: dict[str, Callable] = {
            "bicubic": functools.partial(resampling.bicubic, factor=scale)
        }
        methods |= {name: functools.partial(enlarge, params) for name, params in models.items()}
        for name, pairs in ((n, [resampling.pair(i, scale) for i in s]) for n, s in sets.items()):
            scores[f"{name} x{scale}"] = {
                method: float(
                    np.mean([resampling.psnr(f(small), truth, scale) for small, truth in pairs])
                )
                for method, f in methods.items()
            }
        if "ckn" in models:
            files[f"ckn_x{scale}.safetensors"] = storage.packed(
                storage.flatten(models["ckn"]), {"scale": scale}
            )
        if own and models:
            files[f"enlarged_x{scale}.png"] = enlarged(next(iter(models.values())), own)
    table: list = [
        ["PSNR, dB", *methods],
        *([k, *(f"{v:.2f}" for v in row.values())] for k, row in scores.items()),
    ]
    gains = {
        f"{k}: {m}": row[m] - row["bicubic"] for k, row in scores.items() for m in flags.methods
    }
    best = (*flags.methods, "bicubic")[0]
    headline = (
        best,
        "psnr",
        scores[f"Set5 x{flags.scales[0]}"][best],
        len(sets["Set5"]),
        flags.steps,
    )
    figures = {"gains": plots.dots("dB over bicubic", gains)}
    return summaries.Report(*headline, table, figures, {"psnr": scores}, files=files)


STUDY = summaries.Study(__file__, __doc__, Flags, work)

if __name__ == "__main__":
    STUDY.main(supervised.LANES)
