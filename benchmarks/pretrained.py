"""Checks the pretrained encoders against `transformers`, and times both.

python -m benchmarks.pretrained
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks import contests, harness
from benchmarks.contests import Calls, Contest
from kernmeta import KernmetaError
from kernmeta.cli import command
from kernmeta.cli.flags import option
from kernmeta.encoders.pretrained import PHOTOS, TEXT, Pretrained, pretrained

_TOLERANCE = 1e-4
_WORDS = "my new card has still not arrived so why was the transfer to that account declined"


@dataclasses.dataclass(frozen=True)
class Flags(harness.Flags):
    encoders: tuple[str, ...] = option((PHOTOS, TEXT), "Hugging Face names, or folders.")
    photos: tuple[int, ...] = option((1, 16), "Pictures in a call.", minimum=1)
    texts: tuple[int, ...] = option((1, 256), "Texts in a call, of about 15 words.", minimum=1)


def sentences(count: int) -> list[str]:
    rng = np.random.default_rng(0)
    lengths = 1 + rng.lognormal(2.5, 0.5, count).astype(int)
    return [" ".join(rng.choice(_WORDS.split(), length)) for length in lengths]


def _inputs(encoder: Pretrained, count: int) -> tuple[Callable, Any]:
    """Our function, and what to give it. Decoding is the same for both sides, so it is left out."""
    rng, network = np.random.default_rng(0), encoder.network
    if hasattr(network, "of_pixels"):
        side = network.format.size  # type: ignore[union-attr]
        return network.of_pixels, rng.integers(256, size=(count, side, side, 3), dtype=np.uint8)
    return encoder, sentences(count)


def _peer(encoder: Pretrained) -> Callable:
    from benchmarks.peers import encoders

    config = encoder.config
    if encoder.takes_photos:
        return encoders.photos(encoder.name, config["image_mean"], config["image_std"])
    return encoders.sentences(encoder.name, config["max_seq_length"])


def contest(flags: harness.Flags, name: str, count: int) -> Contest:
    ours, items = _inputs(encoder := pretrained(name), count)

    def peers() -> Calls:
        if not flags.has("transformers"):
            return {}
        peer = _peer(encoder)
        if not (difference := np.abs(ours(items) - peer(items, 8)).max()) <= _TOLERANCE:
            raise KernmetaError(f"{name}: the answers differ by {difference:.2g}.")
        sizes = {min(size, count) for size in ((2, 8) if encoder.takes_photos else (16, 64))}
        return {f"transformers, by {size}": partial(peer, items, size) for size in sizes}

    return Contest(partial(ours, items), peers)


def main(arguments: Sequence[str]) -> None:
    flags = command.parse(Flags, __doc__, arguments)
    rows = [
        {"case": f"{name}, {n}", **contests.hold(partial(contest, flags, name, n), flags.seconds)}
        for name in flags.encoders
        for n in (flags.photos if pretrained(name).takes_photos else flags.texts)
    ]
    contests.report("pretrained", flags, rows)


if __name__ == "__main__":
    command.execute(main)
