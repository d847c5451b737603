"""Walks the Lasso's path from one kink to the next, with one matrix-vector product for each."""

import numpy as np
from jaxtyping import Float

_TIE = 1e-14  # A shorter step, as a share of the penalty, is no step.
_FLAT = 1e-11  # A correlation that nears the penalty more slowly than this only keeps pace.
_SPANNED = 1e-13  # Of a column's squared length, what may lie outside the active columns' span.
_SIDES = np.array([[-1.0], [1.0]])


class Homotopy:
    """The solution `w` at `penalty`, and how it moves as the penalty falls.

    For any `M` with `M' M` the inverse of the active Gram, `table` holds `M` in the active columns
    and `M gram[active]` in the others. So `velocity = (M signs)' table` holds the active weights'
    rates, and the other columns' correlations'. `slack` is how far each is from an event.
    """

    def __init__(
        self,
        x: Float[np.ndarray, "n p"],
        y: Float[np.ndarray, " n"],
        gram: Float[np.ndarray, "p p"],
        correlation: Float[np.ndarray, " p"],
        w: Float[np.ndarray, " p"],
        penalty: float,
    ):
        """`w` must solve the problem at `penalty`, on independent columns."""
        self.x, self.gram, self.w, self.penalty = x, gram, w.copy(), penalty
        self.rounding = _TIE * 10 * np.sqrt((y @ y) * np.diagonal(gram))  # Of a correlation.
        self.free, active = 1.0 * (w == 0), np.flatnonzero(w)
        self.table, self.z = np.zeros((min(x.shape), len(w))), np.zeros(min(x.shape))
        self.size, self.stalled, self.spanned = len(active), 0, list[tuple[int, np.ndarray]]()
        signs, k = np.sign(w[active]), self.size
        if k:
            scale = np.sqrt(np.diagonal(gram)[active])
            root = np.linalg.inv(
                np.linalg.cholesky(gram[active][:, active] / scale / scale[:, None])
            )
            root /= scale
            self.table[:k], self.z[:k] = root @ gram[active], root @ signs
            self.table[:k, active] = root
            # One Newton step takes out the error that the start has.
            error = root @ (correlation[active] - penalty * signs) @ self.table[:k]
            self.w[active] = signs * np.maximum(signs * (w + error)[active], 0)
            correlation = correlation - error
        self.velocity = self.z @ self.table
        self.slack = penalty + _SIDES * correlation
        self.slack[:, active] = np.where(_SIDES * signs < 0, np.abs(self.w[active]), np.inf)

    def advance(self) -> bool:
        """Moves to the next event, and takes it. True if that leaves a new kink."""
        rate = self.free + _SIDES * self.velocity
        np.maximum(self.slack, 1e-150, out=self.slack)
        speed = (rate - _FLAT * self.free) / self.slack
        # At a tie, taking the lowest index first cannot cycle (Murty 1974).
        first = (
            speed.T.argmax() if self.stalled < 50 else (speed.max() * 1e-100 <= speed.T).argmax()
        )
        j, side = divmod(int(first), 2)
        step = self.slack[side, j] / rate[side, j] if speed[side, j] > 0 else np.inf
        # An event at 0 itself may come out just above it.
        noise = max(min(self.rounding[j], 1e-5 * self.penalty), _FLAT * self.penalty)
        if step >= self.penalty - noise:
            self.w += self.penalty * (self.velocity - self.velocity * self.free)
            self.penalty = 0.0
            return True
        if self.free[j] and not (length := self._outside(j)):
            # Its correlation is a fixed share of the penalty, until the span shrinks.
            self.spanned.append((j, self.slack[:, j] / self.penalty))
            self.slack[:, j] = np.inf
            return False
        if moved := step > _TIE * self.penalty:
            self.w += step * (self.velocity - self.velocity * self.free)
            self.slack -= step * rate
            self.penalty -= step
        self.stalled = 0 if moved else self.stalled + 1
        if self.free[j]:
            self._enter(j, side, length)
        else:
            self._leave(j, side)
        return moved

    def _outside(self, j: int) -> float:
        """The length of what the active columns leave of column `j`, or 0 if they span it."""
        inside, whole = self.table[: self.size, j], self.gram[j, j]
        square = whole - inside @ inside
        if square < 1e-6 * whole:  # The difference has lost its digits.
            active = self.free == 0
            rest = self.x[:, j] - self.x[:, active] @ (inside @ self.table[: self.size, active])
            square = rest @ rest
        return square**0.5 if square > _SPANNED * whole and self.size < len(self.z) else 0.0

    def _enter(self, j: int, side: int, length: float) -> None:
        k, table = self.size, self.table
        table[k] = (self.gram[j] * self.free - table[:k, j].copy() @ table[:k]) / length
        table[:k, j], table[k, j] = 0, 1 / length
        self.z[k] = (1 - 2 * side - self.velocity[j]) / length
        self.velocity[j], self.free[j], self.size = 0, 0, k + 1
        self.velocity += self.z[k] * table[k]
        self.slack[side, j], self.slack[1 - side, j] = 0, np.inf

    def _leave(self, j: int, side: int) -> None:
        """A reflection gathers column `j` of `M` into the last row, which is then dropped."""
        table, z = self.table[: self.size], self.z[: self.size]
        mirror = table[:, j].copy()
        mirror[-1] += np.copysign((mirror @ mirror) ** 0.5, mirror[-1])
        mirror *= (2 / (mirror @ mirror)) ** 0.5
        image, rows = mirror @ table, max(2**14 // table.shape[1], 1)
        for start in range(0, len(z), rows):  # In pieces that stay in the cache.
            table[start : start + rows] -= mirror[start : start + rows, None] * image
        z -= (mirror @ z) * mirror
        self.w[j], self.free[j], self.size = 0, 1, self.size - 1
        table[:-1, j] = table[:-1] @ (self.gram[j] * (1 - self.free))
        self.velocity = z[:-1] @ table[:-1]
        for column, shares in self.spanned:
            self.slack[:, column] = shares * self.penalty
        self.slack[side, j] = 0
        self.slack[1 - side, j], self.spanned = 2 * self.penalty, []
