import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial import distance
from sklearn.gaussian_process import kernels as oracle
from sklearn.metrics import pairwise

from kernmeta import InputError, kernels
from tests.helpers import KEY, relative_error

A, B = (np.random.default_rng(n).normal(size=(n, 3)).astype(np.float32) for n in (9, 4))
CASES = {
    "linear": (kernels.linear(2.0), lambda a, b: 2 * a @ b.T),
    "linear per feature": (kernels.linear(per_feature=True), pairwise.linear_kernel),
    "cosine": (kernels.cosine(), pairwise.cosine_similarity),
    "rbf": (kernels.rbf(1.5, 2.0, per_feature=True), 2 * oracle.RBF(1.5)),
    **{
        f"matern {nu}": (kernels.matern(nu, 2.0), oracle.Matern(2, nu=nu)) for nu in (0.5, 1.5, 2.5)
    },
    "polynomial": (
        kernels.polynomial(3, 0.5, 2.0),
        lambda a, b: pairwise.polynomial_kernel(a, b, degree=3, gamma=0.5, coef0=2),
    ),
    "sum and product": (
        kernels.rbf() * kernels.linear() + kernels.constant(3.0),
        oracle.RBF() * oracle.DotProduct(0) + 3,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_grams_equal_scikit_learns(name):
    kernel, expected = CASES[name]
    assert relative_error(jax.jit(kernel.gram)(kernel.init(KEY, 3), A, B), expected(A, B)) < 1e-5


def test_the_spectral_kernel_is_the_fourier_transform_of_its_mixture():
    kernel, rng = kernels.spectral_mixture(2), np.random.default_rng(0)
    params = jax.device_get(kernel.init(KEY, 3))
    draws = params["frequency"] + np.exp(params["log_width"]) * rng.normal(size=(2, 50_000, 3))
    expected = np.cos((A[:, None] - B) @ draws.reshape(-1, 3).T).mean(axis=-1)
    np.testing.assert_allclose(jax.jit(kernel.gram)(params, A, B), expected, atol=0.01)


@pytest.mark.parametrize("kernel", [*(k for k, _ in CASES.values()), kernels.spectral_mixture()])
def test_semidefinite_and_learnable_with_duplicate_and_zero_rows(kernel):
    z, params = np.r_[A, A[:1], 0 * A[:1]], kernel.init(KEY, 3)

    def total(params, z):
        gram = kernel.gram(params, z, z)
        return jnp.sum(gram**2), (gram, kernel.diag(params, z))

    (dparams, dz), (gram, diag) = jax.jit(jax.grad(total, (0, 1), has_aux=True))(params, z)
    assert np.linalg.eigvalsh(gram).min() > -1e-5 * np.trace(gram)
    np.testing.assert_allclose(diag, np.diag(gram), rtol=1e-5)
    assert np.isfinite(dz).all()
    assert all(np.isfinite(g).all() and np.any(g) for g in jax.tree.leaves(dparams))


def test_a_fixed_kernel_has_no_parameters():
    assert not jax.tree.leaves(kernels.rbf(learn=False).init(KEY, 3))


def test_large_distance_matrices_stay_accurate_far_from_the_origin():
    z = (1000 + np.random.default_rng(0).normal(size=(300, 64))).astype(np.float32)
    found = jax.jit(kernels.squared_distances)(z, z)
    assert found.min() >= 0
    assert relative_error(found, distance.cdist(z, z, "sqeuclidean")) < 1e-5


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: kernels.matern(2.0), "0.5, 1.5 or 2.5"),
        (lambda: kernels.polynomial(1.5), "degree"),
        (lambda: kernels.rbf(-1.0).init(KEY, 3), "length must be positive"),
        (lambda: kernels.linear().gram({"scale": None}, A, B[:, :2]), r"\(9, 3\) and \(4, 2\)"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(InputError, match=words):
        call()
