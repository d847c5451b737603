"""What held-out groups say: how to weigh the members, and how far to trust the result."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

# Errors are summarised at these levels, evenly spaced as normal quantiles up to 99.9%.
_NORMAL = np.linspace(0, 3.3, 67)
_LEVELS = 2 * special.ndtr(_NORMAL) - 1
_WEIGHTS = np.linspace(0, 1, 21)
_RESAMPLES = 200


class Calibration(NamedTuple):
    """A row for each of some numbers of shots. Other numbers lie between, or take the last.

    Attributes:
        shots: Those numbers.
        weight: The neural members' share of the prediction.
        spread: For values, quantiles of the error in standard deviations. For classes, one number:
            the power that probabilities are raised to.
    """

    shots: Float[np.ndarray, " levels"]
    weight: Float[np.ndarray, " levels"]
    spread: Float[np.ndarray, "levels quantiles"]

    def at(self, shots: Int[np.ndarray, " m"], values: np.ndarray) -> Float[np.ndarray, "m 1"]:
        """Interpolates one value a level."""
        return np.interp(np.log1p(shots), np.log1p(self.shots), values)[:, None]

    def widths(self, level: float) -> Float[np.ndarray, " levels"]:
        """Half the width of an interval, in standard deviations."""
        normal = special.ndtri((1 + level) / 2)
        place = min(normal / _NORMAL[1], len(_NORMAL) - 1)
        low = min(int(place), len(_NORMAL) - 2)
        below, above = self.spread[:, low], self.spread[:, low + 1]
        return (below + (place - low) * (above - below)) * max(1, normal / _NORMAL[-1])


def loss(predicted: Float[np.ndarray, "m c"], y: Float[np.ndarray, "m c"]) -> np.ndarray:
    """The squared error of values, or the log loss of probabilities."""
    if y.shape[1] == 1:
        return (predicted - y)[:, 0] ** 2
    return -np.log(np.maximum(np.sum(predicted * y, axis=1), 1e-12))


def group_means(values: np.ndarray, group: Int[np.ndarray, " m"]) -> Float[np.ndarray, " groups"]:
    """The mean of each group that has rows."""
    counts = np.bincount(group)
    return np.bincount(group, values)[counts > 0] / counts[counts > 0]


def weight(
    first: np.ndarray, second: np.ndarray, y: np.ndarray, group: np.ndarray, seed: int
) -> float:
    """The second prediction's best share: its lower quartile over resamples of the groups.

    So a clear lead takes all, and a lead that may be luck leaves most to the first.
    """
    losses = np.stack([group_means(loss(first + w * (second - first), y), group) for w in _WEIGHTS])
    resamples = np.random.default_rng(seed).exponential(size=(losses.shape[1], _RESAMPLES))
    return float(np.quantile(_WEIGHTS[np.argmin(losses @ resamples, axis=0)], 0.25))


def quantiles(errors: Float[np.ndarray, " m"], group: Int[np.ndarray, " m"]) -> np.ndarray:
    """The errors' quantiles, with groups counting equally, widened for how few they are.

    The widening is Student's. A group's errors count as one if they are all alike, and as many if
    they are independent; how much coverage varies between groups tells which.
    """
    order = np.argsort(errors)
    mass = 1 / np.bincount(group)[group][order]
    ranks = (np.cumsum(mass) - mass / 2) / mass.sum()
    covered = group_means(errors <= np.interp(0.8, ranks, errors[order]), group)
    count = len(covered) * max(1, 0.8 * 0.2 / (covered.var() + 1e-9))
    student = special.stdtrit(max(2, count - 1), (1 + _LEVELS[1:]) / 2) * np.sqrt(1 + 1 / count)
    return np.append(0, np.interp(_LEVELS[1:], ranks, errors[order]) * student / _NORMAL[1:])


def tempered(logits: Float[np.ndarray, "m c"], power: float | np.ndarray) -> np.ndarray:
    """Probabilities, sharpened by a power above 1."""
    return special.softmax(power * logits, axis=1)


def power(logits: Float[np.ndarray, "m c"], y: np.ndarray, count: float, start: float = 1) -> float:
    """The power of least log loss, for rows worth `count` independent ones.

    It is held near `start`, or rows that are all right would drive it to infinity.
    """
    from scipy import optimize  # Here, because predicting seldom needs it.

    def cost(change: float) -> float:
        return count * loss(tempered(logits, start * np.exp(change)), y).mean() + 2 * change**2

    return float(start * np.exp(optimize.minimize_scalar(cost, bounds=(-4, 4)).x))
