"""Meta-gradients against the textbook updates of a linear model, written out in NumPy."""

from functools import partial

import jax
import numpy as np
import pytest

from kernmeta import NumericalError, encoders, evaluate, methods, tasks, train
from tests.helpers import KEY, assert_close, episode

RATE, STRENGTH = 0.1, 2.0
EXAMPLE = episode()


def vector(head):
    return np.r_[head["weight"][0], head["bias"][0]].astype(np.float64)


def quadratic(rows):
    """The Hessian and the gradient function of the mean squared error."""
    x = np.c_[rows.x, np.ones(len(rows.x))]
    return 2 * x.T @ x / len(x), lambda w: 2 * x.T @ (x @ w - np.asarray(rows.y)[:, 0]) / len(x)


def textbook(name, theta, steps):
    (hessian, support_slope), (_, query_slope) = (
        quadratic(EXAMPLE.support),
        quadratic(EXAMPLE.query),
    )
    w, strength = theta, STRENGTH if name in ("imaml", "minibatch_prox") else 0
    for _ in range(steps):
        w = w - RATE * (support_slope(w) + strength * (w - theta))
    through = np.linalg.matrix_power(np.eye(4) - RATE * hessian, steps) @ query_slope(w)
    return w, {
        "maml": through,
        "anil": through,
        "fomaml": query_slope(w),
        "reptile": theta - w,
        "minibatch_prox": STRENGTH * (theta - w),
        "imaml": np.linalg.solve(np.eye(4) + hessian / STRENGTH, query_slope(w)),
        "feature_transfer": quadratic(EXAMPLE.joined())[1](theta),
    }[name]


@pytest.mark.parametrize(
    "name", ["maml", "anil", "fomaml", "reptile", "minibatch_prox", "imaml", "feature_transfer"]
)
def test_adaptation_and_meta_gradient_are_the_textbooks(name):
    more = {"strength": STRENGTH} if name in ("imaml", "minibatch_prox") else {}
    learner = methods.METHODS[name](encoders.identity(), inner_steps=3, inner_rate=RATE, **more)
    params, state = learner.init(KEY, EXAMPLE)
    adapted, _ = jax.jit(learner.adapt)(params, state, EXAMPLE.support, KEY)
    grads, _ = jax.jit(jax.grad(learner.objective, has_aux=True))(params, state, EXAMPLE, KEY)
    assert_close(
        (vector(adapted["head"]), vector(grads["head"])), textbook(name, vector(params["head"]), 3)
    )


def test_anil_leaves_the_encoder_alone_and_maml_does_not():
    for method, parts in [(methods.anil, {"head"}), (methods.maml, {"encoder", "head"})]:
        learner = method(encoders.mlp((4,)))
        params, state = jax.eval_shape(learner.init, KEY, EXAMPLE)
        assert set(jax.eval_shape(learner.adapt, params, state, EXAMPLE.support, KEY)[0]) == parts


def test_memory_grows_with_inner_steps_only_when_they_are_unrolled():
    def memory(method, steps):
        learner = method(encoders.mlp((32, 32)), inner_steps=steps)
        params, state = jax.eval_shape(learner.init, KEY, EXAMPLE)
        lowered = jax.jit(jax.grad(learner.objective, has_aux=True)).lower(
            params, state, EXAMPLE, KEY
        )
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert memory(methods.imaml, 100) == memory(methods.imaml, 5)
    assert memory(methods.maml, 100) > 5 * memory(methods.maml, 5)


def test_a_diverging_inner_loop_names_the_step_size_and_a_capped_one_does_not_diverge():
    maml, sine = partial(methods.maml, encoders.mlp((8, 8)), inner_rate=100.0), tasks.sine(5)
    with pytest.raises(NumericalError, match="lower inner_rate"):
        train(maml(), sine, steps=5)
    untrained = train(maml(), sine, steps=0)
    assert evaluate(maml(inner_steps=1), untrained, sine, episodes=20).unconverged == 20
    assert np.isfinite(evaluate(maml(cap_rate=True), untrained, sine, episodes=20).mean)
