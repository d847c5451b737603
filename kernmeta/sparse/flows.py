"""Cheapest flows through a graph. Each node is split in two, joined by arcs of its own.

Linear costs go to SciPy's HiGHS. It has no quadratic or logarithmic ones, so those get an
interior-point method, whose Newton system is the graph's Laplacian.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import optimize, sparse
from scipy.sparse.linalg import splu

from kernmeta.convex.newton import factorize
from kernmeta.errors import NumericalError
from kernmeta.sparse.graphs import Graph

Vector = Float[np.ndarray, "..."]
_SMALL, _LARGE = 200, 2000  # Nodes, up to which the products, and the factor, are dense.


class _Network:
    """The graph's arcs, then two through each node. Inlets come first, then outlets and ground."""

    def __init__(self, graph: Graph):
        p, nodes = graph.size, np.tile(np.arange(graph.size), 2)
        self.size, self.own = p, slice(len(graph.costs), len(graph.costs) + p)
        self.tails = np.r_[graph.tails + p, nodes]
        self.heads = np.r_[np.where(graph.heads == p, 2 * p, graph.heads), nodes + p]

    def placed(self, arcs: Vector | float, nodes: Vector | float) -> Vector:
        """A value for each arc, where the second through each node gets 0."""
        values = np.zeros(len(self.tails))
        values[: self.own.start], values[self.own] = arcs, nodes
        return values

    def _sums(self, ends: np.ndarray, values: Vector) -> Vector:
        return np.bincount(ends, values, 2 * self.size + 1)[:-1]

    def surplus(self, flow: Vector) -> Vector:
        return self._sums(self.heads, flow) - self._sums(self.tails, flow)

    def rise(self, potential: Vector) -> Vector:
        grounded = np.append(potential, 0)
        return grounded[self.heads] - grounded[self.tails]

    def laplacian(self, weight: Vector) -> Callable[[Vector], Vector]:
        """Solves with it. Inlets touch only outlets, so they are eliminated by a division."""
        p, degree = self.size, self._sums(self.heads, weight) + self._sums(self.tails, weight)
        low, high = np.minimum(self.heads, self.tails), np.maximum(self.heads, self.tails)
        inner, degree = high < 2 * p, degree * (1 + 1e-15)
        links: Any = sparse.coo_array((weight[inner], (low[inner], high[inner] - p)), (p, p))
        links = links.toarray() if p <= _SMALL else links.tocsr()
        reduced = links.T @ (links / degree[:p, None])
        matrix = (np.diag if p <= _SMALL else sparse.diags_array)(degree[p:]) - reduced
        if p > _LARGE:
            solve = splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0).solve
        else:
            solve = factorize(matrix if p <= _SMALL else matrix.toarray("C"), float)

        def apply(b: Vector) -> Vector:
            outlets = solve((b[p:] + (b[:p] / degree[:p]) @ links)[:, None])[:, 0]
            return np.concatenate([(b[:p] + links @ outlets) / degree[:p], outlets])

        return apply


def linear(
    graph: Graph, strength: float, gain: Vector | float, least: Vector | float, most: Vector | float
) -> tuple[float, Vector]:
    """The least of `strength cost(flow) - <gain, counted>`, and `counted` there.

    Of the flow through each node, between `least` and `most` is counted.
    """
    net = _Network(graph)
    arcs, p = np.arange(len(net.tails)), graph.size
    entries = np.repeat([1.0, -1.0], len(arcs)), (np.r_[net.heads, net.tails], np.r_[arcs, arcs])
    prices, upper = net.placed(strength * graph.costs, -gain), np.full(len(arcs), np.inf)
    upper[net.own], unit = most, np.abs(prices).max() or 1.0
    found = optimize.linprog(
        prices / unit,
        A_eq=sparse.csr_array(entries)[: 2 * p],
        b_eq=np.zeros(2 * p),
        bounds=np.column_stack([net.placed(0, least), upper]),
        method="highs-ds",
        options=dict.fromkeys(
            ("dual_feasibility_tolerance", "primal_feasibility_tolerance"), 1e-10
        ),
    )
    if not found.success:
        raise NumericalError(f"The flow problem was not solved: {found.message}")
    return found.fun * unit, found.x[net.own]


def convex(
    graph: Graph, strength: float, slope: Vector, curve: float = 0.0, counts: Vector | None = None
) -> tuple[Vector, Vector]:
    """Minimises `strength cost(flow) + sum(slope s + curve s^2 / 2 - counts log s)`.

    With `counts`, `s` is all the flow through a node, and otherwise any part of it. Flows should be
    of the order of 1. Returns the flow on the graph's arcs and `s`, with exact zeros.
    """
    net = _Network(graph)
    if counts is not None:
        net.tails, net.heads = net.tails[: net.own.stop], net.heads[: net.own.stop]
    unit = np.abs(slope).max()
    prices, curves = net.placed(strength * graph.costs, slope) / unit, net.placed(0, curve) / unit
    # A logarithm is a barrier that never fades: its flow times its slack tends to its count.
    logs = net.placed(0, 0 if counts is None else counts) / unit
    flow, slack, potential = (
        np.ones_like(prices),
        1 + np.abs(prices) + logs,
        np.zeros(2 * graph.size),
    )
    for _ in range(100):
        dual, surplus = prices + curves * flow - net.rise(potential) - slack, net.surplus(flow)
        mean = np.abs(flow * slack - logs).mean()
        if mean < 1e-15 * (1 + logs.max()):
            break
        weight = 1 / (curves + slack / flow + 1e-10)
        solve, wanted = net.laplacian(weight), logs - flow * slack
        for first in (True, False):  # Mehrotra's predictor, then his corrector.
            push = weight * (wanted / flow - dual)
            lift = solve(-surplus - net.surplus(push))
            move = push + weight * net.rise(lift)
            ease = (wanted - slack * move) / flow
            length = 1 / max(np.max(-move / flow), np.max(-ease / slack), 0.995) * 0.995
            if first:
                reached = np.abs((flow + length * move) * (slack + length * ease) - logs).mean()
                wanted = wanted + min(reached / mean, 1) ** 3 * mean - length * move * ease
        flow, slack, potential = (
            flow + length * move,
            slack + length * ease,
            potential + length * lift,
        )
    if not max(mean / (1 + logs.max()), np.abs(surplus).max() / (1 + flow.max())) < 1e-6:
        raise NumericalError("The flow problem was not solved. Look for costs of wild scales.")
    flow = np.where((flow > slack) | (logs > 0), flow, 0)
    return flow[: net.own.start], flow[net.own]
