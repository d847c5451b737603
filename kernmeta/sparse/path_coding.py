"""Path coding (Mairal and Yu 2013): penalties for a support that a few paths of a graph cover."""

import operator
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from kernmeta.convex import Penalty
from kernmeta.convex.problems import numbers
from kernmeta.errors import InputError, at_least
from kernmeta.sparse import flows
from kernmeta.sparse.graphs import Graph

Vector = Float[np.ndarray, " p"]


class PathCoding:
    """The penalties of a directed acyclic graph with a node for each weight. No path is listed.

    By default a path costs its number of nodes, plus 1.

    Args:
        size: The number of nodes.
        arcs: Pairs `(from, to)`.
        costs: Of each arc, or one for all.
        entry: The cost of starting a path at each node; `inf` forbids it.
        leave: The same for ending one.

    >>> chain = PathCoding(3, [(0, 1), (1, 2)])
    >>> chain.cover([1, 0, 1]), chain.norm([2, 0, 1]), chain.dual_norm([1, 1, 1])
    (4.0, 6.0, 0.75)
    """

    def __init__(
        self,
        size: int,
        arcs: Int[ArrayLike, "m 2"] | Any,
        costs: Any = 1.0,
        entry: Any = 1.0,
        leave: Any = 1.0,
    ):
        self.graph = Graph(size, arcs, costs, entry, leave)
        cheapest, path = self.graph.best(self.graph.costs, operator.add)
        if not cheapest > 0:
            nodes = self.graph.heads[path[:-1]].tolist()
            raise InputError(f"The path {nodes} costs nothing. Give it a positive entry cost.")

    def _vector(self, w: Any) -> Vector:
        return numbers("The weights", w, (self.graph.size,))

    def cover(self, w: Any) -> float:
        """The non-convex penalty: the cost of the cheapest paths that cover the support."""
        return self.norm(self._vector(w) != 0)

    def norm(self, w: Any) -> float:
        """Its relaxation: the cost of the cheapest flow that puts `|w|` through each node."""
        size = np.abs(self._vector(w))
        top = size.max()
        return float(top and top * flows.linear(self.graph, 1.0, 0.0, size / top, np.inf)[0])

    def dual_norm(self, v: Any) -> float:
        """The most, over paths, of the sum of `|v|` over the cost."""
        graph, ratio = self.graph, 0.0
        gains = np.append(np.abs(self._vector(v)), 0)[graph.heads]
        while True:
            _, arcs = graph.best(ratio * graph.costs - gains, operator.add)
            if not (better := float(gains[arcs].sum() / graph.costs[arcs].sum())) > ratio:
                return ratio
            ratio = better

    def cover_prox(self, v: Any, strength: float) -> Vector:
        """The `w` that minimises `strength cover(w) + |w - v|^2 / 2`."""
        v = self._vector(v)
        at_least(0, strength=strength)
        return np.where(flows.linear(self.graph, strength, v**2 / 2, 0.0, 1.0)[1] > 0.5, v, 0)

    def prox(self, v: Any, strength: float) -> Vector:
        """The `w` that minimises `strength norm(w) + |w - v|^2 / 2`."""
        v = self._vector(v)
        at_least(0, strength=strength)
        if not (top := np.abs(v).max()) or not strength:
            return v.copy()
        through = flows.convex(self.graph, strength / top, -np.abs(v) / top, 1.0)[1]
        return np.sign(v) * np.minimum(top * through, np.abs(v))

    def penalty(self, strength: float) -> Penalty:
        """`strength * norm`, for `convex.minimize`."""
        at_least(np.finfo(float).tiny, strength=strength)
        return Penalty(
            lambda v, step: self.prox(v, step * strength),
            lambda w: strength * self.norm(w),
            lambda v: self.dual_norm(v) / strength,
        )
