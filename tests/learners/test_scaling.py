import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from kernmeta import Episode, Examples, InputError, convex, kernel_learner, kernels, primal, priors
from kernmeta.encoders import identity
from kernmeta.learners import scaling
from tests.helpers import KEY

RNG = np.random.default_rng(0)
X = RNG.normal(size=(70, 4)).astype(np.float32)
WEIGHT = np.float32(np.arange(60) % 3)


def episode(loss):
    y = np.sin(X[:, :2]) if loss == "square" else np.eye(3, dtype=np.float32)[X[:, :3].argmax(1)]
    spoiled = np.where(WEIGHT[:, None] == 0, np.nan, X[:60])
    return Episode(Examples(spoiled, y[:60], WEIGHT), Examples(X[60:], y[60:]))


@pytest.mark.parametrize(
    ("loss", "kernel"),
    [("square", kernels.rbf(2.0)), ("softmax", kernels.linear(0.5) + kernels.constant(2.0))],
)
def test_the_primal_equals_the_dual_in_predictions_and_gradients(loss, kernel, monkeypatch):
    monkeypatch.setattr(primal, "_CHUNK", 128)
    monkeypatch.setattr(scaling, "_KEPT", 0)
    e, found = episode(loss), []
    for solver in ("dual", "primal"):
        learner = kernel_learner(identity(), kernel, priors.linear(), loss, solver=solver)

        def run(e, learner=learner):
            params, _ = learner.init(KEY, e)
            adapted, info = learner.adapt(params, {}, e.support, KEY)
            gradient = jax.grad(lambda p: learner.objective(p, {}, e, KEY)[0])(params)
            return info, (learner.predict(params, {}, adapted, e.query.x), gradient)

        info, answers = jax.jit(run)(e)
        assert info.converged and abs(info.approximation) < 1e-3
        found.append(jax.tree.leaves(answers))
    for a, b in zip(*found, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-3 * max(1, np.abs(a).max()))


def test_a_large_support_switches_by_itself_and_reports_what_landmarks_miss():
    x = RNG.normal(size=(17_000, 3)).astype(np.float32)
    rows = Examples(x, np.sin(x[:, :1]))
    learner = kernel_learner(identity(), kernels.rbf(), priors.zero(), landmarks=32)
    params, _ = learner.init(KEY, Episode(rows, rows))
    adapted, info = learner.adapt(params, {}, rows, KEY)
    gram = rbf_kernel(x, np.float64(adapted.landmarks), gamma=0.5)
    among = rbf_kernel(np.float64(adapted.landmarks), gamma=0.5)
    missed = 1 - np.mean(np.sum(gram * np.linalg.solve(among, gram.T).T, axis=1))
    assert info.converged and info.approximation == pytest.approx(missed, abs=0.01)
    scores = jax.jit(learner.predict)(params, {}, adapted, x[:500]).scores
    assert np.mean((scores - rows.y[:500]) ** 2) < 0.05
    hinge = kernel_learner(identity(), kernels.linear(), priors.zero(), "hinge")
    with pytest.raises(InputError, match="17,000 rows are too many for the dual"):
        hinge.adapt(params, {}, Examples(x, np.eye(2)[np.int32(x[:, 0] > 0)]), KEY)


def test_solve_primal_equals_minimize_which_points_to_it_when_traced():
    y = np.sign(X[:, :1] + X[:, 1:2] ** 2 - 1)
    found = convex.solve_primal(X, y, loss="logistic", strength=0.07)
    expected = convex.minimize(X, y, loss="logistic", l2=1e-3, tol=1e-12)
    np.testing.assert_allclose(found.value, expected.value, atol=1e-4)
    with pytest.raises(InputError, match="solve_primal"):
        jax.jit(lambda x: convex.minimize(x, y, loss="square"))(jnp.asarray(X))
