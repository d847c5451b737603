"""Classifies DNA by a kernel network, and draws its motifs: python -m experiments.ckn_dna

Give --data_dir for the splice and binding sets, or --fasta for your own sequences, each with its
class as the last word of its header. Repeated sequences are dropped, and a fifth is kept to test.
Each method picks its own settings on the last fifth of its training rows.
"""

import csv
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from experiments.parts import heads
from kernmeta import InputError, datasets
from kernmeta.cli import summaries
from kernmeta.cli.flags import option
from kernmeta.datasets import sequences
from kernmeta.datasets.classic import located
from kernmeta.encoders import CKN, Layer, convolution, learn_ckn
from kernmeta.reports import genomes, plots

METHODS = ("ckn", "supervised_ckn", "spectrum", "cnn")
_RATES = (0.003, 0.03)
_MAX_BASES = 2**26  # Once padded to the longest, for supervised training.
Labelled = tuple[list[str], list[str]]
Candidates = Iterator[tuple[Any, np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Flags(summaries.Flags):
    datasets: tuple[str, ...] = option(
        ("splice", "binding"), "Which.", choices=("splice", "binding")
    )
    fasta: str = option("", "Your own file, in their place.")
    methods: tuple[str, ...] = option(METHODS, "Which.", choices=METHODS)
    sizes: tuple[int, ...] = option((100, 400), "Training rows to try, and all.", minimum=10)
    filters: int = option(512, "Without labels. Supervised networks have an eighth.", minimum=8)
    length: int = option(10, "Of a filter, in bases.", minimum=2)
    sigmas: tuple[float, ...] = option((0.3, 0.45), "Kernel widths to pick from.", minimum=0.05)
    steps: int = option(300, "Of supervised training.", minimum=1)


def read(flags: Flags) -> Iterator[tuple[str, Labelled]]:
    def rows(folder: str, name: str, source: str) -> list[list[str]]:
        text = located(flags.data_dir, folder, [name], source).read_text(encoding="utf-8-sig")
        return [[cell.strip() for cell in row] for row in csv.reader(text.splitlines()) if row]

    if flags.fasta:
        names, found = datasets.read_fasta(flags.fasta)
        sequences.check(found, flags.length, names)
        labels = [name.rpartition(" ")[2].rpartition("\t")[2] for name in names]
        if not 2 <= len(set(labels)) <= min(len(labels) // 10, 100):
            raise InputError(
                f"The headers' last words give {len(set(labels))} classes to {len(labels)} rows. "
                "End each header with one of 2 to 100 classes, with 10 records a class or more."
            )
        yield "yours", (found, labels)
        return
    if "splice" in flags.datasets:
        table = rows("splice", "splice.data", "the UCI repository's splice-junction set")
        yield "splice", ([row[2] for row in table], [row[0] for row in table])
    for task in range(3 * ("binding" in flags.datasets)):
        x, y = (
            rows("tf_binding_mva", f"{part}tr{task}.csv", "the MVA kernel course")[1:]
            for part in "XY"
        )
        yield f"binding {task}", ([row[1] for row in x], [row[1] for row in y])


def _reverse(sequence: str) -> str:
    return sequence[::-1].translate(str.maketrans("ACGTURYKMBVDH", "TGCAAYRMKVBHD"))


def _spectrum(x: Sequence[str], k: int) -> np.ndarray:
    """The share of each word of `k` letters. Words with an ambiguous letter are passed over."""
    index = {"".join(word): i for i, word in enumerate(itertools.product("ACGT", repeat=k))}
    counts = np.zeros((len(x), len(index) + 1), np.float32)
    for row, sequence in zip(counts, x, strict=True):
        words = [index.get(sequence[i : i + k], -1) for i in range(len(sequence) - k + 1)]
        np.add.at(row, words, 1 / max(len(words), 1))
    return counts[:, :-1]


def _cnn(params: PyTree, x: Array) -> Array:
    return jax.nn.relu(convolution.convolve(x, params["w"]) + params["bias"]).max(axis=2)


def _strands(model: CKN | None, features: Callable, x: list[str]) -> Candidates:
    """Of the given strand, and of both, since a protein may bind either."""
    z = features(x)
    yield model, z.copy()
    yield model, z + features(list(map(_reverse, x)))


class _Trial(NamedTuple):
    """Each method gives its settings' models and features. Only the first `size` rows train."""

    flags: Flags
    x: list[str]
    y: np.ndarray
    size: int

    def fitted(self, *layer: Any) -> CKN:
        x, seed = self.x[: self.size], self.flags.seed
        return learn_ckn(x, [Layer(*layer)], input="sequence", patches=30_000, seed=seed)

    def spectrum(self) -> Candidates:
        for k in (4, 5, 6):
            yield from _strands(None, partial(_spectrum, k=k), self.x)

    def ckn(self) -> Candidates:
        flags, lengths = self.flags, set(map(len, self.x))
        for sigma in flags.sigmas:
            model = self.fitted(flags.filters, flags.length, 0, sigma)
            yield from _strands(model, model, self.x)
            if len(lengths) == 1 and max(lengths) <= 200:  # They may be aligned: keep positions.
                model = self.fitted(max(flags.filters // 16, 4), 3, 1, 2 * sigma)
                yield model, model(self.x)

    def supervision(self) -> tuple[list[str], tuple[np.ndarray, np.ndarray], dict[str, Any]]:
        """The rows that do not pick the settings, the same as arrays, and how to train on them."""
        seen, longest = self.x[: self.size - max(self.size // 5, 1)], max(map(len, self.x))
        if len(self.x) * longest > _MAX_BASES:
            raise InputError(f"Supervision takes up to {_MAX_BASES:,} bases. Use --methods=ckn.")
        plan = {"steps": self.flags.steps, "batch_size": 32, "seed": self.flags.seed}
        return seen, (sequences.one_hot(seen, longest), self.y[: len(seen)]), plan

    def supervised_ckn(self) -> Candidates:
        flags, (seen, data, plan) = self.flags, self.supervision()
        start = self.fitted(flags.filters // 8, flags.length, 0, flags.sigmas[0])
        for rate in _RATES:
            model = heads.tuned(start, start(seen), data, rate, **plan)
            yield from _strands(model, model, self.x)

    def cnn(self) -> Candidates:
        flags, (seen, data, plan) = self.flags, self.supervision()
        width, rng = flags.filters // 8, np.random.default_rng(flags.seed)

        def features(params: PyTree, x: list[str]) -> np.ndarray:
            longest = data[0].shape[2]
            parts = (sequences.one_hot(x[i : i + 100], longest) for i in range(0, len(x), 100))
            return np.concatenate([jax.jit(_cnn)(params, part)[:, 0] for part in parts])

        for rate in _RATES:
            w = rng.normal(0, 0.1, (1, flags.length, 4, width))
            params = {"w": jnp.float32(w), "bias": jnp.zeros((1, 1, 1, width))}
            params = heads.end_to_end(_cnn, params, features(params, seen), data, rate, **plan)
            yield from _strands(None, partial(features, params), self.x)


def motifs(
    model: CKN, head: heads.Head, classes: np.ndarray, x: list[str]
) -> dict[str, np.ndarray]:
    """For each class, the letters of the windows that the head scores highest."""
    network = dataclasses.replace(model.network, layers=[model.network.layers[0]._replace(pool=1)])
    length, size = min(max(map(len, x)), 500), network.layers[0].size
    encoded = sequences.one_hot([sequence[:length] for sequence in x[:300]], length)
    maps = np.asarray(jax.jit(network)(model.params, encoded))[:, 0]
    weights, found = head.weights.reshape(-1, maps.shape[2], len(classes)), {}
    for index, name in enumerate(classes[:9]):
        scores = np.where(
            maps.any(axis=2), np.einsum("ntk,tk->nt", maps, weights[..., index]), -np.inf
        )
        rows = np.argsort(-scores.max(axis=1))[:40]
        rim = 3 * (size < 6)
        padded = np.pad(encoded[rows, 0], [(0, 0), (rim, rim), (0, 0)])
        windows = [
            row[at : at + size + 2 * rim]
            for row, at in zip(padded, scores[rows].argmax(axis=1), strict=True)
        ]
        letters = np.sum(windows, axis=0) + 0.25
        found[f"class {name}"] = letters / letters.sum(axis=1, keepdims=True)
    return found


def work(flags: Flags) -> summaries.Report:
    rows, figures = [], {}
    for name, (found, labels) in read(flags):
        unique = dict(zip(found, labels, strict=True))
        x = list(unique)
        np.random.default_rng(flags.seed).shuffle(x)
        classes, y = np.unique([unique[sequence] for sequence in x], return_inverse=True)
        known = len(x) - len(x) // 5
        for size in [*sorted(n for n in flags.sizes if n < known and name != "splice"), known]:
            row: dict[str, Any] = {"set": name, "training rows": size, "test rows": len(x) - known}
            for method in flags.methods:
                fits = []
                for model, z in getattr(_Trial(flags, x, y, size), method)():
                    z = heads.standardize(z, z[:size].mean(axis=0))
                    head = heads.fit(z[:size], y[:size], "square", classes=len(classes))
                    fits.append((head, model, head.accuracy(z[known:], y[known:])))
                head, model, row[method] = max(fits, key=lambda fit: fit[0].validation)
                if model and size == known:
                    figures[f"motifs {name} {method}".replace(" ", "_")] = genomes.logos(
                        motifs(model, head, classes, x[:size])
                    )
            rows.append(row)
            print(row, flush=True)
    names = list(dict.fromkeys(row["set"] for row in rows))
    figures["sizes"], panels = plots.panels(len(names), columns=2)
    for panel, name in zip(panels, names, strict=True):
        own = [row for row in rows if row["set"] == name]
        curves = {
            m: ([r["training rows"] for r in own], [r[m] for r in own]) for m in flags.methods
        }
        plots.lines(panel, curves, xlabel="training rows", ylabel="accuracy", title=name)
    first = [row for row in rows if row["set"] == names[0]][-1]
    steps = flags.steps * bool({"cnn", "supervised_ckn"} & set(flags.methods))
    headline = flags.methods[0], "accuracy", first[flags.methods[0]], first["test rows"], steps
    return summaries.Report(
        *headline, [list(first), *(list(r.values()) for r in rows)], figures, {"rows": rows}
    )


STUDY = summaries.Study(__file__, __doc__, Flags, work)

if __name__ == "__main__":
    STUDY.main()
