"""A directed acyclic graph whose paths have costs, and the dynamic programs on it."""

import graphlib
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from kernmeta.convex.problems import numbers
from kernmeta.errors import InputError, at_least


class Graph:
    """A path costs `entry` at its first node, `costs` on each of its arcs, and `leave` at its last.

    Every arc runs from `tails` to `heads`. Entries and exits are arcs from and to the node `size`.
    """

    def __init__(
        self, size: int, arcs: Int[ArrayLike, "m 2"] | Any, costs: Any, entry: Any, leave: Any
    ):
        at_least(1, size=size)
        pairs = numbers("arcs", arcs).reshape(-1, 2) if np.shape(arcs)[1:] in ((), (2,)) else None
        if pairs is None or (np.ndim(arcs) == 1 and len(pairs)):
            raise InputError(f"arcs must be pairs of nodes, not of shape {np.shape(arcs)}.")
        if (other := (pairs < 0) | (pairs >= size) | (pairs % 1 != 0)).any():
            raise InputError(f"An arc names the node {pairs[other][0]:g}, of 0 to {size - 1}.")
        nodes, ground, inner = np.arange(size), np.full(size, size), pairs.astype(int)
        parts = [("costs", costs, len(pairs)), ("entry", entry, size), ("leave", leave, size)]
        price = np.concatenate([_prices(*part) for part in parts])
        tails, heads = np.r_[inner[:, 0], ground, nodes], np.r_[inner[:, 1], nodes, ground]
        self.size, (self.tails, self.heads, self.costs) = (
            size,
            (a[price < np.inf] for a in (tails, heads, price)),
        )
        self._into: list[list[tuple[int, int]]] = [[] for _ in range(size + 1)]
        for arc, (tail, head) in enumerate(
            zip(self.tails.tolist(), self.heads.tolist(), strict=True)
        ):
            self._into[head].append((arc, tail))
        before = {j: [tail for _, tail in self._into[j] if tail < size] for j in range(size)}
        try:
            self._order = list(graphlib.TopologicalSorter(before).static_order())
        except graphlib.CycleError as error:
            cycle = " -> ".join(map(str, error.args[1]))
            raise InputError(f"The graph has the cycle {cycle}. Remove one of its arcs.") from None
        for ends in (self.tails, self.heads):
            if (stranded := np.setdiff1d(nodes, ends)).size:
                raise InputError(
                    f"No path passes through node {stranded[0]}. Give it an entry or exit."
                )

    def best(self, values: Float[np.ndarray, " arcs"], join: Callable) -> tuple[float, list[int]]:
        """The least, over paths, of their arcs' values under `join`, and that path's arcs."""
        prices, least, last = values.tolist(), [np.inf] * (self.size + 1), [0] * (self.size + 1)
        for node in [*self._order, self.size]:
            least[node], last[node] = min(
                (prices[arc] if tail == self.size else join(least[tail], prices[arc]), arc)
                for arc, tail in self._into[node]
            )
        arcs = [last[self.size]]
        while (tail := self.tails[arcs[-1]]) != self.size:
            arcs.append(last[tail])
        return least[self.size], arcs[::-1]

    def decompose(self, flow: Float[np.ndarray, " arcs"], count: int) -> list[tuple[list, float]]:
        """Up to `count` paths' nodes and amounts, the widest first. It is one way among many."""
        flow, found = flow.copy(), []
        for _ in range(count):
            narrowest, arcs = self.best(-flow, max)
            if narrowest >= 0:
                break
            flow[arcs] += narrowest
            found.append((self.heads[arcs[:-1]].tolist(), -narrowest))
        return found


def _prices(name: str, value: Any, count: int) -> Float[np.ndarray, " count"]:
    prices = np.asarray(value, float)
    if prices.shape not in ((), (count,)) or not (prices >= 0).all():
        raise InputError(f"{name} must be one number or {count}, and none negative or NaN.")
    return np.broadcast_to(prices, count)
