import jax
import numpy as np
import pytest
from scipy import optimize
from scipy.special import softmax
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics import pairwise
from sklearn.neighbors import NearestCentroid

from kernmeta import (
    Episode,
    Examples,
    InputError,
    encoders,
    kernel_learner,
    kernels,
    methods,
    priors,
)
from kernmeta.losses import LOSSES
from tests.helpers import KEY, assert_close, episode

IDENTITY = encoders.identity()


def predict(learner, example, params=None):
    def run(params):
        fresh, state = learner.init(KEY, example)
        params = params or fresh
        adapted, _ = learner.adapt(params, state, example.support, KEY)
        return learner.predict(params, state, adapted, example.query.x)

    return jax.device_get(jax.jit(run)(params))


def loss_and_gradient(learner, example):
    def run(example):
        params, state = learner.init(KEY, example)
        return jax.value_and_grad(learner.objective, has_aux=True)(params, state, example, KEY)

    (loss, (_, info)), grads = jax.jit(run)(example)
    return loss, grads, info


def test_metaprox_is_ridge_on_what_its_prior_leaves():
    example, learner = episode(), methods.metaprox(IDENTITY, strength=0.5)
    (x, y, _), query = example.support, example.query.x
    layer = jax.device_get(learner.init(KEY, example)[0]["prior"])
    left = y - x @ layer["weight"].T - layer["bias"]
    weight = layer["weight"] + Ridge(0.5, fit_intercept=False).fit(x, left).coef_
    expected = query @ weight.T + layer["bias"]
    assert_close(predict(learner, example).scores, expected)
    assert_close(loss_and_gradient(learner, example)[0], np.mean((expected - example.query.y) ** 2))


def test_metaprox_whose_prior_is_zero_is_metaoptnet():
    example, encoder = episode(), encoders.mlp((8, 4))
    ours, theirs = methods.metaprox(encoder), methods.metaoptnet_rr(encoder)
    params, _ = ours.init(KEY, example)
    expected = predict(theirs, example).scores
    assert np.abs(predict(ours, example, params).scores - expected).max() > 0.01
    params["prior"] = jax.tree.map(np.zeros_like, params["prior"])
    assert_close(predict(ours, example, params).scores, expected, 1e-6)


def test_dkt_is_scikit_learns_gaussian_process():
    example, learner = episode(), methods.dkt_rbf(IDENTITY, strength=0.2)
    process = GaussianProcessRegressor(RBF() + WhiteKernel(0.2), optimizer=None)
    mean, deviation = process.fit(*example.support[:2]).predict(example.query.x, return_std=True)
    assert_close(tuple(predict(learner, example)), (mean[:, None], deviation[:, None] ** 2))
    ridge = KernelRidge(alpha=0.2, kernel="rbf", gamma=0.5).fit(*example.support[:2])
    assert_close(ridge.predict(example.query.x)[:, 0], mean)

    process.fit(*jax.device_get(example.joined()[:2]))
    evidence, slope = process.log_marginal_likelihood(np.log([1, 0.2]), eval_gradient=True)
    loss, grads, _ = loss_and_gradient(learner, example)
    assert_close(loss, -evidence / 10)
    # Ten rows divide the loss, and the parameters' pace of ten multiplies its gradient.
    assert_close(np.array([grads["kernel"]["length"], grads["strength"]]), -slope, 1e-3)


def test_the_svm_head_solves_metaoptnets_quadratic_program():
    example = episode(True)
    x, y = (np.float64(a) for a in example.support[:2])
    matrix, sums = np.kron(x @ x.T + np.eye(6), np.eye(3)), np.kron(np.eye(6), np.ones(3))
    found = optimize.minimize(
        lambda a: (a @ matrix @ a / 2 - y.ravel() @ a, matrix @ a - y.ravel()),
        np.zeros(18),
        jac=True,
        bounds=[(None, bound) for bound in 0.1 * y.ravel()],
        constraints=optimize.LinearConstraint(sums, 0, 0),
        tol=1e-14,
    )
    expected = example.query.x @ x.T @ found.x.reshape(6, 3)
    assert_close(predict(methods.metaoptnet_svm(IDENTITY), example).scores, expected, 1e-3)


def test_protonet_is_the_nearest_centroid_and_never_picks_an_absent_class():
    example = episode(True, queries=40)
    x, y, _ = example.support
    centres = NearestCentroid().fit(x, y.argmax(axis=1)).centroids_
    learner = methods.protonet(IDENTITY)
    expected = -pairwise.euclidean_distances(example.query.x, centres, squared=True)
    assert_close(predict(learner, example).scores, expected)
    without = example._replace(support=Examples(x, y, 1 - y[:, 0]))
    assert (
        predict(learner, without).scores.argmax(axis=1) == 1 + expected[:, 1:].argmax(axis=1)
    ).all()


def test_the_prototype_prior_serves_any_number_and_order_of_classes():
    example, learner = episode(True), methods.metaprox(IDENTITY, classify=True)
    params, _ = learner.init(KEY, example)
    swapped = Episode(*(rows._replace(y=rows.y[:, ::-1]) for rows in example[:2]))
    assert_close(
        predict(learner, swapped, params).scores[:, ::-1], predict(learner, example).scores
    )
    two = Episode(*(Examples(rows.x[:2], rows.y[:2, :2]) for rows in example[:2]))
    assert predict(learner, two, params).scores.shape == (2, 2)


def test_the_inducing_prior_is_a_function_in_the_kernels_space():
    example = episode()
    learner = kernel_learner(IDENTITY, kernels.rbf(), priors.inducing(5), strength=1e9)
    params, _ = jax.device_get(learner.init(KEY, example))
    theta = params["prior"]["theta"] = np.arange(5.0)[:, None]
    expected = pairwise.rbf_kernel(example.query.x, params["prior"]["points"], gamma=0.5) @ theta
    assert_close(predict(learner, example, params).scores, expected)
    grads = jax.jit(jax.grad(lambda p: learner.objective(p, {}, example, KEY)[0]))(params)
    assert all(np.any(g) for g in grads["prior"].values())


def test_unequal_shots_padded_equal_unpadded():
    example = episode(True, shots=11, queries=2)
    example = example._replace(
        support=Examples(example.support.x, np.eye(3)[np.repeat([0, 1, 2], [1, 3, 7])])
    )
    learner = methods.metaprox(IDENTITY, classify=True)
    padded = Episode(example.support.padded(21), example.query.padded(5))
    assert_close(*(loss_and_gradient(learner, e)[:2] for e in (padded, example)))


@pytest.mark.parametrize("loss", LOSSES)
def test_huge_features_with_duplicate_and_zero_rows_are_solved(loss):
    example = episode(True, features=16)
    example.support.x[1], example.support.x[2] = example.support.x[0], 0
    example = Episode(*(rows._replace(x=1e4 * rows.x) for rows in example[:2]))
    learner = kernel_learner(
        IDENTITY, kernels.linear(), priors.prototypes(), loss, metric="accuracy"
    )
    value, grads, info = loss_and_gradient(learner, example)
    assert all(np.isfinite(a).all() for a in jax.tree.leaves((value, grads)))
    assert info.converged or loss == "square"


def test_the_spectral_kernel_is_finite_and_informative_at_2916_dimensions():
    value, grads, _ = loss_and_gradient(methods.dkt_spectral(IDENTITY), episode(False, 10, 9, 2916))
    assert np.isfinite(value)
    assert all(np.isfinite(g).all() and np.abs(g).max() > 1e-6 for g in jax.tree.leaves(grads))


def test_inputs_a_hair_apart_with_tiny_noise_are_finite():
    example = episode(shots=10)
    example.support.x[:] = 1 + 1e-7 * np.arange(10)[:, None]
    learner = methods.dkt_rbf(IDENTITY, strength=1e-12)
    outputs = predict(learner, example), loss_and_gradient(learner, example)[:2]
    assert all(np.isfinite(a).all() for a in jax.tree.leaves(outputs))


def test_a_trained_encoder_names_a_wrong_number_of_features():
    learner = methods.metaprox(encoders.mlp((4,)))
    params, state = jax.eval_shape(learner.init, KEY, episode(features=3))
    with pytest.raises(InputError, match="takes 3 features, but x has 2"):
        jax.eval_shape(learner.adapt, params, state, episode(features=2).support, KEY)


def test_float64_inputs_and_integer_targets_need_no_cast():
    rows = Examples(np.arange(4.0), np.arange(4) * 2)
    found = predict(methods.metaoptnet_rr(IDENTITY, strength=1e-3), Episode(rows, rows)).scores
    assert found.dtype == np.float32
    assert_close(found[:, 0], rows.y, 1e-3)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"y": np.zeros((5, 1))}, r"\(6, 3\) and \(5, 1\)"),
        ({"weight": np.ones((6, 1))}, r"weight must have shape \(6,\)"),
        ({"x": np.zeros((6, 2))}, r"support's x is \(6, 2\), but the query's is \(4, 3\)"),
    ],
)
def test_wrong_shapes_raise_while_tracing(change, words):
    example = episode()
    example = example._replace(support=example.support._replace(**change))
    with pytest.raises(InputError, match=words):
        jax.eval_shape(methods.metaprox(IDENTITY).init, KEY, example)


def test_the_authors_head_against_its_dual_problem():
    """Centre on all rows, solve at strength 1/2, and apply half of the solved term."""
    options = {
        "strength": 0.5,
        "correction": 0.5,
        "transductive": True,
        "prior": "mixed_prototypes",
    }
    learner = methods.metaprox(encoders.identity(), classify=True, **options)
    support, query, _ = example = episode(True)
    params, state = jax.jit(learner.init)(KEY, example)

    def unit(a):
        return a / np.linalg.norm(a, axis=1, keepdims=True)

    z = np.r_[support.x, query.x]
    z = z - z.mean(axis=0)
    prior, gram = unit(z) @ unit(support.y.T @ z[:6]).T, unit(z) @ unit(z[:6]).T
    alpha = np.zeros((6, 3))
    for _ in range(300):
        alpha += 0.1 * (support.y - softmax(prior[:6] + 2 * gram[:6] @ alpha, axis=1) - alpha)
    expected = 10 * (prior + gram @ alpha)[6:]

    @jax.jit
    def both():
        adapted, _ = learner.adapt(params, state, support, KEY)
        scores = learner.predict(params, state, adapted, query.x).scores
        return scores, learner.objective(params, state, example, KEY)[0]

    loss = -np.log(softmax(expected, axis=1))[query.y > 0].mean()
    assert_close(both(), (expected, loss), 1e-3)
