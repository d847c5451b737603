"""L-BFGS's estimate of an inverse Hessian."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernmeta.convex.penalties import Weights


class Secants(NamedTuple):
    """Recent steps, each with its change in the gradient and their inner product."""

    memory: int
    pairs: tuple[tuple[Weights, Weights, float], ...] = ()

    def add(self, step: Weights, change: Weights) -> "Secants":
        """A pair that shows no curvature is passed over."""
        if not (curvature := float(np.vdot(step, change))) > 0:
            return self
        return self._replace(pairs=(*self.pairs, (step, change, curvature))[-self.memory :])

    def solve(self, gradient: Weights, guess: Callable[[Weights], Weights]) -> Weights:
        """The two-loop recursion, around a first `guess` of the inverse that it rescales."""
        if not self.pairs:
            return guess(gradient)
        v, shares = gradient.copy(), []
        for step, change, curvature in reversed(self.pairs):
            shares.append(np.vdot(step, v) / curvature)
            v -= shares[-1] * change
        _, change, curvature = self.pairs[-1]
        v = guess(v) * (curvature / np.vdot(change, guess(change)))
        for (step, change, curvature), share in zip(self.pairs, reversed(shares), strict=True):
            v += (share - np.vdot(change, v) / curvature) * step
        return v
