"""SVRG, SAGA and MISO: one compiled loop over rows a pass.

A sparse row touches only its own columns, whose share of the mean gradient and of the penalty is
scaled up to stay unbiased (Pedregosa, Leblond and Lacoste-Julien 2017).
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PyTree, UInt32

from kernmeta.convex.lines import ALL, Lines, amend, compiled, ledger, put
from kernmeta.convex.penalties import Regularizer, Weights
from kernmeta.convex.problems import Problem
from kernmeta.convex.solvers import Iterate, Solver
from kernmeta.errors import InputError


class _Table(NamedTuple):
    """A slope for each row, and the gradient that they add up to."""

    w: Any
    slopes: Any
    gradient: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Pass:
    lines: Lines
    regularizer: Regularizer
    y: Float[Array, "n c"]
    offset: Float[Array, "n c"]
    weight: Float[Array, "n 1"]
    order: UInt32[Array, " n"]
    slope: Callable = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, problem: Problem, rng: np.random.Generator) -> "_Pass":
        data, n = problem.data, len(problem.data.y)
        # Systematic sampling: with equal chances, a shuffle.
        marks = np.floor(n * np.cumsum(data.sampling.chance) + rng.uniform(0.001, 0.999))
        order = rng.permutation(np.repeat(np.arange(n), np.diff(marks, prepend=0).astype(int)))
        fields: Any = data.y, data.offset, data.weight, order.astype(np.uint32), data.term.slope
        return cls(data.rows.lines, problem.regularizer, *fields)

    def visit(self, body: Callable, table: PyTree) -> PyTree:
        """Calls `body(table, i, slope, fold)` for each row `i` that was drawn."""

        def row(count: Array, table: PyTree) -> PyTree:
            i = self.order[count]
            lines, line = self.lines, i
            if self.regularizer.penalty:  # It ties the columns together.
                lines, line = lines.dense(i, len(self.regularizer.pull)), jnp.uint32(0)

            def slope(read: Callable) -> Float[Array, " c"]:
                scores = self.offset[i] + lines.dot(line, read, self.y.shape[1])
                return self.slope(scores, self.y[i])

            return body(table, i, slope, partial(lines.fold, line))

        table = table._replace(slopes=ledger(table.slopes))
        table = lax.fori_loop(np.uint32(0), np.uint32(len(self.order)), row, table)
        return table._replace(slopes=table.slopes[:, 0])


def _like(vector: Array, at: Any) -> Array:
    return vector[None] if at is ALL else vector


def _reduced(
    saga: bool, p: _Pass, table: _Table, boost: Array, reach: Array, step: Array
) -> _Table:
    def row(table: _Table, i: Array, slope: Callable, fold: Callable) -> _Table:
        new = slope(lambda at: table.w[at])
        slopes, change = amend(table.slopes, i, new)
        if not saga:
            slopes, change = table.slopes, new - table.slopes[i, 0]
        move, shift = step * boost[i] * change, p.weight[i] * change
        # The gradient is written first, and its change taken off again, or XLA would copy it.
        table = _shifted(table, shift, fold) if saga else table

        def entry(w: Array, at: Any, value: Array) -> Array:
            mean = table.gradient[at] - value * _like(shift, at) if saga else table.gradient[at]
            v = w[at] - value * _like(move, at) - reach[at] * mean
            return put(w, at, p.regularizer.prox(v, reach[at], at))

        return _Table(fold(entry, table.w), slopes, table.gradient)

    return p.visit(row, table)


def _shifted(table: _Table, shift: Array, fold: Callable) -> _Table:
    def entry(gradient: Array, at: Any, value: Array) -> Array:
        return put(gradient, at, gradient[at] + value * _like(shift, at))

    return table._replace(gradient=fold(entry, table.gradient))


_SVRG, _SAGA = compiled(partial(_reduced, False)), compiled(partial(_reduced, True))


def _descend(
    program: Callable, problem: Problem, table: _Table, share: float, rng: np.random.Generator
) -> _Table:
    chance, smoothness, spread = problem.data.sampling
    step = share / smoothness
    spread = np.ones_like(spread) if problem.regularizer.penalty else spread
    boost, reach = problem.data.weight / chance[:, None], step * np.maximum(spread, 1)
    table = program(_Pass.of(problem, rng), table, boost, reach, step)
    if spread.all():
        return table
    # No row reaches an empty column, so the penalty alone decides it.
    return table._replace(w=np.where(spread > 0, table.w, problem.prox(table.w, 1e30 * step)))


def _table(problem: Problem, w: Weights) -> _Table:
    slopes = problem.data.slope(problem.data.scores(w))
    return _Table(w, slopes, problem.data.back(slopes))


def _smoothing(share: float) -> Callable[[Problem], float]:
    """Makes the subproblem's condition number about the number of rows."""

    def smoothing(problem: Problem) -> float:
        strength = share * problem.data.sampling.smoothness / (len(problem.data.y) + 1)
        return strength - problem.convexity if strength > 2 * problem.convexity else strength

    return smoothing


def svrg() -> Solver:
    """Proximal SVRG (Xiao and Zhang 2014), with a new anchor for each pass."""

    def step(problem: Problem, state: Iterate, rng: np.random.Generator) -> Iterate:
        return Iterate(_descend(_SVRG, problem, _table(problem, state.w), 0.7, rng).w)

    return Solver(lambda problem, w, old: Iterate(w), step, _smoothing(1.0))


def saga() -> Solver:
    """SAGA (Defazio, Bach and Lacoste-Julien 2014)."""
    return Solver(
        lambda problem, w, old: _table(problem, w) if old is None else old._replace(w=w),
        lambda problem, state, rng: _descend(_SAGA, problem, state, 1 / 3, rng),
        _smoothing(2.0),
    )


@compiled
def _bounded(p: _Pass, table: _Table, share: Array) -> _Table:
    def row(table: _Table, i: Array, slope: Callable, fold: Callable) -> _Table:
        new = slope(lambda at: p.regularizer.minimiser(-table.gradient[at], 0.0, at))
        slopes, change = amend(
            table.slopes, i, new * share[i] + table.slopes[i, 0] * (1 - share[i])
        )
        return _shifted(table._replace(slopes=slopes), p.weight[i] * change, fold)

    return p.visit(row, table)


def miso() -> Solver:
    """MISO-prox (Lin, Mairal and Harchaoui 2015): minimises a mean of lower bounds, one a row."""

    def init(problem: Problem, w: Weights, old: _Table | None) -> _Table:
        if not problem.convexity:
            raise InputError("miso needs l2 > 0 and no intercept. Use catalyst-miso.")
        if old is not None:
            return old._replace(w=w)
        return _table(problem, w) if w.any() else _Table(w, 0 * problem.data.y, problem.zeros())

    def step(problem: Problem, state: _Table, rng: np.random.Generator) -> _Table:
        share = 1 / (1 + problem.data.curves[:, None] / problem.convexity)
        state = _bounded(_Pass.of(problem, rng), state, share)
        return state._replace(w=problem.regularizer.minimiser(-state.gradient))

    return Solver(init, step, _smoothing(1.0), restarts=False)
