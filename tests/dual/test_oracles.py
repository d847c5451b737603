"""`solve_dual` in float32 against scikit-learn and SciPy."""

import jax
import numpy as np
import pytest
from scipy import optimize, special
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

from kernmeta import InputError, losses, solve_dual
from tests.helpers import relative_error

X, LABELS = load_digits(n_class=5, return_X_y=True)
SUPPORT, QUERY, Y = X[:25] / 16, X[25:75] / 16, np.eye(5)[LABELS[:25]]
GRAM = SUPPORT @ SUPPORT.T
PRIOR = np.random.default_rng(0).normal(size=Y.shape)
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, 25)


@pytest.mark.parametrize("strength", [0.1, 1.0, 30.0])
@pytest.mark.parametrize("loss", losses.LOSSES)
def test_a_zero_prior_gives_scikit_learns_model(loss, strength):
    shared = {"fit_intercept": False, "tol": 1e-9, "max_iter": 1_000_000}
    model = {
        "square": Ridge(alpha=strength, **shared),
        "softmax": LogisticRegression(C=1 / strength, **shared),
        "hinge": LinearSVC(C=1 / strength, multi_class="crammer_singer", random_state=0, **shared),
    }[loss].fit(SUPPORT, Y if loss == "square" else LABELS[:25])
    found = solve_dual(GRAM, Y, loss=loss, strength=strength)
    assert found.converged
    assert found.value.dtype == np.float32
    assert relative_error(QUERY @ SUPPORT.T @ np.asarray(found.value), QUERY @ model.coef_.T) < 1e-3


def test_softmax_with_a_prior_and_weights_gives_scipys_optimum():
    def primal(w):
        scores = PRIOR + SUPPORT @ w.reshape(64, 5)
        value = -WEIGHTS @ (Y * special.log_softmax(scores, axis=1)).sum(axis=1) + w @ w
        slope = SUPPORT.T @ (WEIGHTS[:, None] * (special.softmax(scores, axis=1) - Y))
        return value, slope.ravel() + 2 * w

    expected = optimize.minimize(primal, np.zeros(320), jac=True, method="CG", tol=1e-6).x
    found = solve_dual(GRAM, Y, loss="softmax", strength=2.0, prior=PRIOR, weights=WEIGHTS)
    assert relative_error((SUPPORT.T @ np.asarray(found.value)).ravel(), expected) < 1e-3


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_one_step_is_reported_unconverged_with_a_gap_that_bounds_its_error(loss):
    def solve(**options):
        found = solve_dual(
            GRAM, Y, loss=loss, strength=2.0, prior=PRIOR, weights=WEIGHTS, **options
        )
        dual = np.asarray(found.value, np.float64)
        fit = np.asarray(losses.LOSSES[loss](PRIOR + GRAM @ dual, Y))
        return found, WEIGHTS @ fit + np.sum(dual * (GRAM @ dual))

    (rough, above), (exact, lowest) = solve(max_steps=1), solve()
    assert (rough.steps, rough.converged, exact.converged) == (1, False, True)
    assert 1e-3 < above - lowest <= rough.gap
    assert exact.gap < 1e-3


@pytest.mark.parametrize("loss", losses.LOSSES)
def test_a_weight_counts_as_copies_and_padding_may_hold_nan(loss):
    counts = np.arange(25) % 3
    rows, real = np.repeat(np.arange(25), counts), counts > 0
    copies = solve_dual(GRAM[rows][:, rows], Y[rows], loss=loss, strength=5.0, prior=PRIOR[rows])
    hole = np.where(real, 1, np.nan)[:, None]
    weighted = solve_dual(
        GRAM * hole * hole.T, Y * hole, loss=loss, strength=5.0, prior=PRIOR * hole, weights=counts
    )
    assert weighted.converged
    assert not np.any(weighted.value[~real])
    assert relative_error(GRAM @ weighted.value, GRAM[:, rows] @ copies.value) < 1e-3


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"gram": GRAM[:3]}, r"gram must have shape \[n, n\], not \(3, 25\)"),
        ({"targets": LABELS[:25]}, "one-hot"),
        ({"targets": Y[:, 0], "loss": "square"}, r"y\[:, None\]"),
        ({"prior": PRIOR[:, :1]}, r"prior must have shape \(25, 5\)"),
        ({"weights": WEIGHTS[:, None]}, r"weights must have shape \(25,\)"),
        ({"loss": "huber"}, "'huber'. Choose from: square, softmax, hinge"),
        ({"strength": 0}, "strength must be positive"),
        ({"max_steps": 0}, "max_steps"),
    ],
)
def test_bad_arguments_raise_while_tracing(change, words):
    arguments = {"gram": GRAM, "targets": Y, "loss": "softmax", "strength": 1.0} | change
    with pytest.raises(InputError, match=words):
        jax.eval_shape(lambda: solve_dual(**arguments))


@pytest.mark.parametrize("loss", losses.LOSSES)
def test_bad_values_are_flagged(loss):
    good = {"gram": GRAM, "targets": Y, "strength": 2.0, "prior": PRIOR, "weights": WEIGHTS}
    changes = [{"weights": -WEIGHTS}, {"strength": np.array(-1.0)}, {"strength": np.array(0.0)}]
    changes += [{"gram": -GRAM}, {"prior": PRIOR + np.inf}]
    for change in changes + ([] if loss == "square" else [{"targets": 2 * Y - 1}]):
        assert not solve_dual(loss=loss, **good | change).converged, change
