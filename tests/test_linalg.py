import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import stats

from kernmeta import linalg
from tests.helpers import assert_close, relative_error

EPS = np.finfo(np.float32).eps


def positive_definite(n, seed=0):
    z = np.random.default_rng(seed).normal(size=(n, n))
    return (z @ z.T / n + 0.1 * np.eye(n)).astype(np.float32)


@pytest.mark.parametrize("n", [1, 2, 5, 6, 31, 45, 161])
def test_solves_agree_with_numpy_on_each_side_of_each_threshold(n):
    matrix, rows = positive_definite(n), np.random.default_rng(1).normal(size=(3, n))
    solved, inverse = jax.jit(
        lambda a, b: (linalg.solve_factored(linalg.factorize(a), b), linalg.inverse(a))
    )(matrix, rows)
    expected = np.linalg.inv(matrix.astype(np.float64))
    assert relative_error(solved, rows @ expected) < 1e-4
    assert relative_error(inverse, expected) < 1e-4


@pytest.mark.parametrize("n", [2, 25, 100])
def test_nearly_singular_grams_factorize_at_the_learners_floor(n):
    rng = np.random.default_rng(0)
    equal = rng.normal(size=(20, 1, 16)) + 1e-4 * rng.normal(size=(20, n, 16))
    low_rank = rng.normal(size=(20, n, 3))
    x = rng.uniform(-5, 5, size=(20, n, 1))
    smooth = np.exp(-((np.sort(x, axis=1) - np.sort(x, axis=1).mT) ** 2) / 2)
    grams = np.concatenate([equal @ equal.mT, low_rank @ low_rank.mT, smooth]).astype(np.float32)
    grams += 4 * EPS * np.trace(grams, axis1=1, axis2=2)[:, None, None] * np.eye(n)
    rows = rng.normal(size=(60, 1, n))
    solve = jax.jit(jax.vmap(lambda a, b: linalg.solve_factored(linalg.factorize(a), b)))
    for found, gram, b in zip(solve(grams, rows), grams, rows, strict=True):
        assert relative_error(found, np.linalg.solve(gram.astype(np.float64), b.T).T) < 0.2


@pytest.mark.parametrize("n", [2, 9])
def test_an_indefinite_matrix_gives_nan(n):
    assert np.isnan(jax.jit(linalg.factorize)(np.diag(np.r_[np.ones(n - 1), -1.0]))).any()


@pytest.mark.parametrize("shape", [(1, 4, 3), (3, 4, 5), (9, 4, 5)])
def test_matmul_and_its_derivatives(shape):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=size).astype(np.float32) for size in (shape[:2], shape[1:]))
    np.testing.assert_allclose(linalg.matmul(jnp.asarray(a), jnp.asarray(b)), a @ b, atol=1e-5)
    check_grads(jax.jit(linalg.matmul), (a, b), order=2, eps=1e-2)


def test_gaussian_energy_is_minus_the_log_density():
    matrix, rows = positive_definite(7), np.random.default_rng(0).normal(size=(2, 7))
    expected = -stats.multivariate_normal(cov=matrix).logpdf(rows).sum() - 7 * np.log(2 * np.pi)
    energy = jax.jit(lambda a, b: linalg.gaussian_energy((a + a.T) / 2, b))
    assert energy(matrix, rows) == pytest.approx(expected, rel=1e-4)
    check_grads(energy, (matrix, rows.astype(np.float32)), order=1, eps=1e-3, rtol=1e-2)


@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30])
def test_conjugate_gradient_solves_at_any_scale(size):
    matrix, b = jnp.asarray(positive_definite(20)), size * jnp.ones(20)
    found = linalg.conjugate_gradient(lambda x: matrix @ x, b, tol=1e-5, max_steps=100)
    assert found.converged
    assert relative_error(found.value, np.linalg.solve(matrix, b)) < 1e-3


def test_conjugate_gradient_reports_a_short_budget_and_negative_curvature():
    matrix, b = jnp.asarray(positive_definite(20)), jnp.ones(20)
    assert not linalg.conjugate_gradient(lambda x: matrix @ x, b, tol=1e-5, max_steps=2).converged
    assert not linalg.conjugate_gradient(lambda x: -x, b, tol=1e-5, max_steps=9).converged


@pytest.mark.parametrize("n", [20, 170])
def test_a_large_batch_reaches_lapack_in_parts_that_cannot_deadlock(n):
    rng = np.random.default_rng(n)
    root, rows = rng.normal(size=(2, 15, n, n)), rng.normal(size=(15, 3, n)).astype(np.float32)
    matrix = (root @ root.mT / n + np.eye(n)).astype(np.float32)

    def solve(matrix, rows):
        return linalg.solve_factored(linalg.factorize(matrix), rows)

    program = jax.jit(jax.vmap(jax.vmap(solve), (0, None))).lower(matrix, rows)
    calls = re.findall(r"custom_call @lapack.*?: \(tensor<([\dx]+)xf32", program.as_text())
    sizes = [np.prod([int(side) for side in call.split("x")]) * n for call in calls]
    assert sizes and max(sizes) <= max(199_999, n**3)
    assert_close(program.compile()(matrix, rows), rows @ np.linalg.inv(matrix))
