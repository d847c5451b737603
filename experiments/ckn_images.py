"""Classifies images by a kernel network: python -m experiments.ckn_images --data_dir=DIR

The filters are learned without labels, unless --steps is positive. A linear head then gets more and
more labels, of which the last fifth pick its penalty. Empty flags take the data set's own values.
"""

import dataclasses
import time

import numpy as np

from experiments.parts import heads
from kernmeta import InputError, datasets
from kernmeta.cli import summaries
from kernmeta.cli.flags import option
from kernmeta.encoders import CKN, Layer, learn_ckn
from kernmeta.encoders.ckn.layers import INPUTS
from kernmeta.reports import galleries, plots
from kernmeta.training.supervised import LANES

_OWN: dict[str, dict] = {
    "mnist": {
        "input": "gradients",
        "filters": (12, 512),
        "sizes": (1, 5),
        "pools": (2, 4),
        "loss": "square",
    },
    "cifar10": {
        "input": "whitened",
        "filters": (128, 512),
        "sizes": (3, 3),
        "pools": (2, 6),
        "loss": "squared_hinge",
    },
}


@dataclasses.dataclass(frozen=True)
class Flags(summaries.Flags):
    dataset: str = option("mnist", "Which.", choices=_OWN)
    input: str = option("", "What the first layer sees.", choices=INPUTS[:3])
    filters: tuple[int, ...] = option((), "Of each layer.", minimum=1)
    sizes: tuple[int, ...] = option((), "Each layer's patches.", minimum=1)
    pools: tuple[int, ...] = option((), "Each layer's pooling.", minimum=0)
    sigma: float = option(0.6, "The kernel's width.", minimum=0.05)
    patches: int = option(200_000, "For each layer's k-means.", minimum=1)
    loss: str = option("", "The head's.", choices=("square", "squared_hinge"))
    labels: tuple[int, ...] = option((100, 300, 1000, 3000), "Counts to try, and all.", minimum=10)
    steps: int = option(0, "Supervised steps, on all labels but the last fifth.", minimum=0)
    learning_rate: float = option(0.01, "Their peak rate.", minimum=0)
    batch_size: int = option(64, "Their images.", minimum=1)
    test: bool = option(True, "Off, it reports validation accuracy, for choosing settings.")


def filters(ckn: CKN, pixels: np.ndarray) -> dict[str, np.ndarray]:
    """The first layer's filters as pictures or, for gradients, what it makes of an image."""
    w, size = np.asarray(ckn.params["filters"][0]), ckn.network.layers[0].size
    if ckn.network.input == "gradients":
        maps = np.asarray(ckn.network.prepare(pixels[:4])) @ w[size // 2, size // 2]
        return {f"image {i + 1}": m.transpose(2, 0, 1)[:16, ..., None] for i, m in enumerate(maps)}
    w = w.reshape(size, size, -1, w.shape[3]).transpose(3, 0, 1, 2)
    return {f"from filter {i + 1}": w[i : i + 16] for i in range(0, min(len(w), 128), 16)}


def work(given: Flags) -> summaries.Report:
    flags = dataclasses.replace(
        given, **{k: getattr(given, k) or v for k, v in _OWN[given.dataset].items()}
    )
    if not len(flags.filters) == len(flags.sizes) == len(flags.pools):
        raise InputError("--filters, --sizes and --pools need one entry for each layer.")
    train, test = getattr(datasets, f"read_{flags.dataset}")(flags.data_dir)
    names, order = (
        np.unique(train.labels),
        np.random.default_rng(flags.seed).permutation(len(train.labels)),
    )
    x, y = train.pixels[order], np.searchsorted(names, train.labels)[order]
    layers = [
        Layer(*own, flags.sigma)
        for own in zip(flags.filters, flags.sizes, flags.pools, strict=True)
    ]
    began = time.perf_counter()
    ckn = learn_ckn(x, layers, input=flags.input, patches=flags.patches, seed=flags.seed)
    if flags.steps:
        seen, plan = (
            len(x) - len(x) // 5,
            {k: getattr(flags, k) for k in ("steps", "batch_size", "seed")},
        )
        ckn = heads.tuned(
            ckn, ckn(x[: min(seen, 10_000)]), (x[:seen], y[:seen]), flags.learning_rate, **plan
        )
    z = ckn(x)
    z = heads.standardize(z, centre := z.mean(axis=0))
    unseen = heads.standardize(ckn(test.pixels), centre), np.searchsorted(names, test.labels)
    print(f"{z.shape[1]:,} features in {time.perf_counter() - began:.0f} s.", flush=True)

    # Supervised filters have seen the labels, so a curve would mean nothing.
    counts, rows = [n for n in sorted(flags.labels) if n < len(x) and not flags.steps], []
    for count in [*counts, len(x)]:
        head = heads.fit(z[:count], y[:count], flags.loss, classes=len(names))
        rows.append(
            [
                count,
                head.penalty,
                head.validation,
                head.accuracy(*unseen) if flags.test else head.validation,
            ]
        )
    table: list = [["labels", "penalty", "validation, %", "test, %" if flags.test else "the same"]]
    table += [[count, penalty, f"{100 * a:.2f}", f"{100 * b:.2f}"] for count, penalty, a, b in rows]
    curve = {"ckn": ([row[0] for row in rows], [row[3] for row in rows])}
    figures = {"labels": plots.curves(curve, xlabel="labels", ylabel="accuracy", xscale="log")}
    figures["filters"] = galleries.sheet(filters(ckn, x))
    mean, size = rows[-1][3], len(test.labels) if flags.test else len(x) // 5
    headline = "ckn", "accuracy", mean, size, flags.steps
    return summaries.Report(
        *headline, table, figures, {"rows": rows}, 1.96 * (mean * (1 - mean) / size) ** 0.5
    )


STUDY = summaries.Study(__file__, __doc__, Flags, work)

if __name__ == "__main__":
    STUDY.main(LANES)
