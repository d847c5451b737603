"""Catalyst and QuickeNing. Both solve the problem plus `(kappa/2) |w - anchor|^2`, over and over.

Catalyst moves the anchor by momentum, and QuickeNing by L-BFGS on the Moreau envelope. One step of
either is one pass of its base solver, so their passes can be compared.
"""

from typing import Any, NamedTuple

import numpy as np

from kernmeta.convex import duality
from kernmeta.convex.penalties import Weights
from kernmeta.convex.problems import Problem
from kernmeta.convex.secants import Secants
from kernmeta.convex.solvers import Solver
from kernmeta.errors import InputError, choose, positive


class Envelope(NamedTuple):
    """The Moreau envelope's value and gradient at an anchor, and the proximal point."""

    value: float
    gradient: Weights
    point: Weights

    @classmethod
    def of(cls, problem: Problem, anchor: Weights, kappa: float, point: Weights) -> "Envelope":
        value = problem.objective(point) + kappa / 2 * np.vdot(anchor - point, anchor - point)
        return cls(float(value), kappa * (anchor - point), point)


def _kappa(base: Solver, problem: Problem, smoothing: float | None) -> float:
    penalty = problem.regularizer.penalty
    if penalty and not penalty.value:
        raise InputError(
            "Catalyst and QuickeNing compare objectives, so the penalty needs a value."
        )
    if smoothing is None:
        return base.smoothing(problem)
    positive(smoothing=float(smoothing))  # `positive` lets an array pass.
    return smoothing


def _warmed(near: Problem, w: Weights) -> Weights:
    """Under a kink, a start is only known to be good after a proximal gradient step."""
    return w if near.regularizer.smooth else near.descend(w)


class _Catalyst(NamedTuple):
    w: Weights
    inner: Any
    kappa: float
    anchor: Weights
    settled: Weights
    alpha: float
    rounds: int
    first_gap: float


def catalyst(base: Solver, *, stop: str = "pass", smoothing: float | None = None) -> Solver:
    """Catalyst (Lin, Mairal and Harchaoui 2018).

    Args:
        base: Any solver.
        stop: When a subproblem is done: after one "pass", or once its duality gap meets the paper's
            "absolute" or "relative" rule.
        smoothing: Kappa. By default, the base solver's.
    """
    choose("stopping rule", stop, dict.fromkeys(("pass", "absolute", "relative")))

    def init(problem: Problem, w: Weights, old: Any) -> _Catalyst:
        kappa, gap = _kappa(base, problem, smoothing), np.nan
        if stop == "absolute":
            certified = duality.criterion(problem) == duality.GAP
            gap = np.subtract(*duality.bounds(problem, w)) if certified else problem.objective(w)
        inner = base.init(problem.around(w, kappa), w, None)
        return _Catalyst(w, inner, kappa, w, w, 1.0, 0, gap)

    def done(near: Problem, s: _Catalyst, q: float) -> bool:
        if stop == "pass":
            return True
        upper, lower = duality.bounds(near, s.w)
        if stop == "absolute":
            decay = (1 - 0.9 * q**0.5) ** (s.rounds + 1) if q else (s.rounds + 2) ** -4.1
            allowed = 2 / 9 * s.first_gap * decay
        else:
            share = q**0.5 / (2 - q**0.5) if q else (s.rounds + 2) ** -2
            allowed = share * s.kappa / 2 * np.vdot(s.w - s.anchor, s.w - s.anchor)
        return upper - lower <= max(allowed, 1e-13 * upper)

    def step(problem: Problem, s: _Catalyst, rng: np.random.Generator) -> _Catalyst:
        near, q = (
            problem.around(s.anchor, s.kappa),
            problem.convexity / (problem.convexity + s.kappa),
        )
        inner = base.step(near, s.inner, rng)
        s = s._replace(w=inner.w, inner=inner)
        if not done(near, s, q):
            return s
        # As in FISTA, momentum that points uphill is dropped.
        old = 1.0 if np.vdot(s.anchor - s.w, s.w - s.settled) > 0 else s.alpha
        alpha = (q - old**2 + np.hypot(q - old**2, 2 * old)) / 2
        anchor = s.w + old * (1 - old) / (old**2 + alpha) * (s.w - s.settled)
        near, start = problem.around(anchor, s.kappa), s.w
        if base.restarts:
            start = anchor if stop == "relative" else s.w + (1 - q) * (anchor - s.anchor)
            start = _warmed(near, start)
            start = min(start, s.w, key=near.objective) if stop == "pass" else start
        inner = base.init(near, start, inner)
        return s._replace(inner=inner, anchor=anchor, settled=s.w, alpha=alpha, rounds=s.rounds + 1)

    return Solver(init, step, base.smoothing)


class _QuickeNing(NamedTuple):
    w: Weights
    inner: Any
    kappa: float
    secants: Secants
    anchor: Weights
    envelope: Envelope | None
    trust: float


def quickening(base: Solver, *, memory: int = 20, smoothing: float | None = None) -> Solver:
    """QuickeNing (Lin, Mairal and Harchaoui 2019). Its iterates are proximal points, so sparse.

    Args:
        base: Any solver.
        memory: The pairs that L-BFGS keeps.
        smoothing: Kappa. By default, the base solver's.
    """

    def init(problem: Problem, w: Weights, old: Any) -> _QuickeNing:
        return _QuickeNing(w, None, _kappa(base, problem, smoothing), Secants(memory), w, None, 1.0)

    def step(problem: Problem, s: _QuickeNing, rng: np.random.Generator) -> _QuickeNing:
        last, trial = s.envelope, s.anchor
        if last:  # Between the proximal point, which is always safe, and the L-BFGS step.
            bold = s.anchor - s.secants.solve(last.gradient, lambda v: v / s.kappa)
            trial = last.point + s.trust * (bold - last.point)
        near = problem.around(trial, s.kappa)
        start = _warmed(near, trial) if base.restarts else trial
        inner = base.step(near, base.init(near, start, s.inner), rng)
        found = Envelope.of(problem, trial, s.kappa, inner.w)
        if not last:
            return s._replace(w=inner.w, inner=inner, envelope=found)
        enough = last.value - np.vdot(last.gradient, last.gradient) / (4 * s.kappa)
        if s.trust and not found.value <= enough + 1e-14 * abs(last.value):
            # After a wild trial, the base solver's tables are worse than those it had.
            inner = inner if found.value < 1.05 * last.value else s.inner
            return s._replace(inner=inner, trust=s.trust / 2 if s.trust > 0.2 else 0.0)
        secants = s.secants.add(trial - s.anchor, found.gradient - last.gradient)
        trust = float(np.clip(1.2 * s.trust, 0.25, 1))
        return _QuickeNing(inner.w, inner, s.kappa, secants, trial, found, trust)

    return Solver(init, step, base.smoothing)
