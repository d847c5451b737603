"""Yardsticks that need no meta-training."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Array, Float

from kernmeta import linalg
from kernmeta.episodes import Episode, Examples
from kernmeta.learners.base import Info, Learner, Prediction, query_loss


def fixed(rule: Callable[[Examples, Array], Float[Array, "n c"]], metric: str = "mse") -> Learner:
    """A learner with no parameters, whose scores are `rule(support, x)`."""

    def objective(params: None, state: None, episode: Episode, key: Array) -> tuple:
        support, query = episode.support, episode.query
        return query.mean(query_loss(metric)(rule(support, query.x), query.y)), (state, Info())

    return Learner(
        init=lambda key, episode: (None, None),
        adapt=lambda params, state, support, key: (support, Info()),
        predict=lambda params, state, support, x: Prediction(rule(support, x)),
        objective=objective,
        metric=metric,
    )


def pooled_linear(x: Float[np.ndarray, "n d"], y: Float[np.ndarray, "n c"]) -> Learner:
    """One least-squares fit, with an intercept, to all tasks' rows. It ignores the support."""
    fit = np.linalg.lstsq(np.c_[np.ones(len(x)), x], y, rcond=None)[0].astype(np.float32)
    return fixed(lambda support, x: linalg.matmul(x, fit[1:]) + fit[:1])  # type: ignore[arg-type]
