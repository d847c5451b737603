"""Checks the pretrained encoders against `transformers`, and times both.

python -m benchmarks.pretrained
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.harness import Row
from kernmeta import KernmetaError
from kernmeta.cli import command
from kernmeta.cli.flags import option
from kernmeta.encoders.pretrained import PHOTOS, TEXT, Pretrained, pretrained
from kernmeta.reports import plots, tables

_TOLERANCE = 1e-4
_WORDS = "my new card has still not arrived so why was the transfer to that account declined"


@dataclasses.dataclass(frozen=True)
class Flags(harness.Flags):
    encoders: tuple[str, ...] = option((PHOTOS, TEXT), "Hugging Face names, or folders.")
    photos: tuple[int, ...] = option((1, 16), "Pictures in a call.", minimum=1)
    texts: tuple[int, ...] = option((1, 256), "Texts in a call, of about 15 words.", minimum=1)


def _inputs(encoder: Pretrained, count: int) -> tuple[Callable, Any]:
    """Our function, and what to give it. Decoding is the same for both sides, so it is left out."""
    rng, network = np.random.default_rng(0), encoder.network
    if hasattr(network, "of_pixels"):
        side = network.format.size  # type: ignore[union-attr]
        return network.of_pixels, rng.integers(256, size=(count, side, side, 3), dtype=np.uint8)
    lengths = 1 + rng.lognormal(2.5, 0.5, count).astype(int)
    return encoder, [" ".join(rng.choice(_WORDS.split(), length)) for length in lengths]


def _peer(encoder: Pretrained) -> Callable:
    from benchmarks.peers import encoders

    config = encoder.config
    if encoder.takes_photos:
        return encoders.photos(encoder.name, config["image_mean"], config["image_std"])
    return encoders.sentences(encoder.name, config["max_seq_length"])


def measure(flags: Flags, encoder: Pretrained, peer: Callable | None, count: int) -> Row:
    ours, items = _inputs(encoder, count)
    found, calls = ours(items), {"kernmeta": partial(ours, items)}
    row: Row = {"encoder": encoder.name, "items": count}
    if peer:
        row["difference"] = float(np.abs(found - peer(items, 8)).max())
        if not row["difference"] <= _TOLERANCE:
            raise KernmetaError(f"{encoder.name}: the answers differ by {row['difference']:.2g}.")
        sizes = {min(size, count) for size in ((2, 8) if encoder.takes_photos else (16, 64))}
        calls |= {f"batches of {size}": partial(peer, items, size) for size in sizes}
    times = harness.race(calls, flags.seconds)
    row["items_a_second"] = count / (seconds := times.pop("kernmeta"))
    return row | {"speedup": min(times.values()) / seconds if times else None}


def main(arguments: Sequence[str]) -> None:
    flags, rows = command.parse(Flags, __doc__, arguments), []
    for encoder in map(pretrained, flags.encoders):
        peer = _peer(encoder) if flags.has("transformers") else None
        counts = flags.photos if encoder.takes_photos else flags.texts
        rows += [measure(flags, encoder, peer, count) for count in counts]
    keys = "encoder", "items", "items_a_second", "speedup", "difference"
    header = [key.replace("_", " ") for key in keys]
    print(tables.markdown([header, *([row.get(key) for key in keys] for row in rows)]))
    figure, (panel,) = plots.panels(1)
    for name in flags.encoders:
        own = [(row["items"], row["items_a_second"]) for row in rows if row["encoder"] == name]
        panel.loglog(*zip(*own, strict=True), "o-", label=name)
    panel.set(xlabel="items in a call", ylabel="items a second")
    plots.legend(panel)
    harness.write("pretrained", flags, {"rows": rows}, figure)


if __name__ == "__main__":
    command.execute(main)
