"""Serves many groups of uneven size with a few shapes, so that little is ever compiled."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from kernmeta.episodes import Examples

_SIZES = np.array([8, 24, 56, 192, *2 ** np.arange(9, 40)])
_BATCH_NUMBERS = 2**22


class Supports(NamedTuple):
    """Labelled rows in order of group, with each group's number of them."""

    x: Float[np.ndarray, "n d"]
    y: Float[np.ndarray, "n c"]
    counts: Int[np.ndarray, " groups"]


def supports(x: np.ndarray, y: np.ndarray, owner: Int[np.ndarray, " n"], groups: int) -> Supports:
    """Sorts rows by group. One more row, of zeros, is what padding reads."""
    order = np.argsort(owner, kind="stable")
    x, y = (np.concatenate([a[order], np.zeros((1, a.shape[1]), a.dtype)]) for a in (x, y))
    return Supports(x, y, np.bincount(owner, minlength=groups))


def answer(
    function: Callable[[Examples, np.ndarray, np.int32], Float[np.ndarray, "batch queries k"]],
    support: Supports,
    x: Float[np.ndarray, "m d"],
    owner: Int[np.ndarray, " m"],
) -> Float[np.ndarray, "m k"]:
    """Calls `function(supports, queries, count)` on padded batches. Returns a row for each query.

    Groups are sorted into a few sizes of support. Their queries are cut into pieces of about that
    size, so solving again for each piece costs no more than answering it.
    """
    starts = np.cumsum(support.counts) - support.counts
    # A small call gets small shapes of its own, for a quick reply.
    small = len(x) <= 64 and len(support.counts) <= 2
    sizes = _SIZES[np.maximum(np.searchsorted(_SIZES, support.counts[owner]), not small)]
    order = np.argsort(owner, kind="stable")
    places, answers = [], []
    for shots in np.unique(sizes).tolist():
        rows = order[sizes[order] == shots]
        owners, width = owner[rows], max(16 if small else 32, shots)
        if shots > 1024:  # In the primal, so many queries would cost as much as the solve.
            width = min(shots, 8 ** -(-int(np.bincount(owners).max() + 63).bit_length() // 3))
        column = (np.arange(len(rows)) - np.searchsorted(owners, owners)) % width
        firsts = np.flatnonzero(column == 0)
        numbers = (shots + width) * x.shape[1] + min(shots, 1024) * width
        batch = 1 if small else max(1, _BATCH_NUMBERS // numbers)
        ends = np.append(firsts[1:], len(rows))
        for begin in range(0, len(firsts), batch):
            pieces = slice(begin, begin + batch)
            groups = owners[firsts[pieces], None]
            real = np.arange(shots) < support.counts[groups]
            known = np.where(real, starts[groups] + np.arange(shots), -1)
            asked = rows[
                np.minimum(firsts[pieces, None] + np.arange(width), ends[pieces, None] - 1)
            ]
            fields = support.x[known], support.y[known], real, x[asked]
            *examples, queries = (_filled(field, batch) for field in fields)
            found = function(Examples._make(examples), queries, np.int32(len(asked)))
            places.append(asked)
            answers.append(np.asarray(found)[: len(asked)])
    result = np.empty((len(x), answers[0].shape[-1]), np.float32)
    for asked, found in zip(places, answers, strict=True):
        result[asked] = found
    return result


def _filled(array: np.ndarray, length: int) -> np.ndarray:
    whole = np.zeros((length, *array.shape[1:]), np.float32)
    whole[: len(array)] = array
    return whole
