import numpy as np
import pytest
from sklearn import datasets
from sklearn.linear_model import lars_path

from kernmeta import InputError
from kernmeta.sparse import lasso, lasso_path


def gaps(x, y, path, penalties):
    """The relative duality gap at each penalty, and the worst excess of a correlation."""
    w = np.array([path.at(penalty) for penalty in penalties])
    residual = y - w @ x.T
    top = np.abs(residual @ x).max(axis=1)
    primal = (residual**2).sum(axis=1) / 2 + penalties * np.abs(w).sum(axis=1)
    dual = residual * np.minimum(1, penalties / top)[:, None]
    return 1 - (dual @ y - (dual**2).sum(axis=1) / 2) / primal


def between(path):
    ends = path.penalties
    return np.concatenate([ends[:-1] + share * np.diff(ends) for share in (0, 0.2, 0.5, 0.9)])


def real(name):
    if name == "tall":
        return datasets.load_diabetes(return_X_y=True)
    images = datasets.load_digits().data  # One digit from 900 others.
    return images[1:901].T / np.linalg.norm(images[1:901], axis=1), images[0]


@pytest.mark.parametrize("name", ["tall", "wide"])
def test_the_path_equals_lars_path_and_is_optimal_between_kinks(name):
    x, y = real(name)
    path, (alphas, _, coefs) = lasso_path(x, y), lars_path(x, y, method="lasso")
    for alpha, expected in zip(alphas[alphas > 1e-6], coefs.T, strict=False):
        np.testing.assert_allclose(path.at(alpha * len(y)), expected, atol=1e-6 * abs(coefs).max())
    assert (np.diff(path.penalties) < 0).all() and path.penalties[-1] == 0
    assert (np.diff(np.int8(path.weights != 0), axis=0) < 0).any()
    assert gaps(x, y, path, between(path)).max() < 1e-6
    np.testing.assert_allclose((y - x @ path.weights[-1]) @ x, 0, atol=1e-7)


def test_a_centre_shifts_the_path_and_a_zero_target_has_one_point():
    (x, y), centre = real("tall"), np.arange(10.0)
    path, plain = lasso_path(x, y + x @ centre, centre=centre), lasso_path(x, y)
    np.testing.assert_allclose(path.weights - centre, plain.weights, atol=1e-7)
    for tol in (0, 0.1):
        assert lasso_path(x, 0 * y, tol=tol).penalties.tolist() == [0]


@pytest.mark.parametrize("seed", range(60))
def test_ties_and_duplicate_constant_and_collinear_columns(seed, monkeypatch):
    monkeypatch.setattr(lasso, "_CANDIDATES", 2 if seed % 2 else 256)
    rng = np.random.default_rng(seed)
    x = rng.integers(-1, 2, (rng.integers(3, 12), rng.integers(3, 16))).astype(float)
    x = np.c_[x, x[:, 0], -x[:, 1], (x[:, 0] + x[:, 2]) / 2, np.ones(len(x)), np.zeros(len(x))]
    y = rng.integers(-2, 3, len(x)) + 3.0 * np.eye(len(x))[0]
    for tol in (0, 0.01)[: 1 + (seed < 20)]:
        path = lasso_path(x, y, tol=tol)
        assert gaps(x, y, path, between(path)).max() < tol + 1e-8
        np.testing.assert_allclose((y - x @ path.weights[-1]) @ x, 0, atol=1e-8)


def test_the_worst_case_has_every_segment_and_the_approximate_path_few():
    for p in range(1, 8):
        x, y = lasso.worst_case(p)
        exact = lasso_path(x, y)
        assert len(exact.penalties) == (3**p + 1) // 2
    assert 1 / np.diag(x)[:6] == pytest.approx([1, 6, 170, 5390, 213714, 10154518])
    for tol in (0.3, 0.01):
        path, share = lasso_path(x, y, tol=tol), (1 + tol / 2 - tol**0.5 / 2) * tol**0.5
        assert len(path.penalties) <= np.log(exact.penalties[0] / exact.penalties[-2]) / share + 3
        assert gaps(x, y, path, between(path)).max() <= tol
    with pytest.raises(InputError, match=r"more than 100 kinks.*tol"):
        lasso_path(x, y, max_kinks=100)
