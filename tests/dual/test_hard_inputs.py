"""Inputs that break simpler solvers: each is solved or flagged, and never silently wrong."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from kernmeta import losses, solve_dual
from tests.helpers import relative_error

each_loss = pytest.mark.parametrize("loss", losses.LOSSES)
GRID = list(
    itertools.product(
        ["cosine", "centred", "raw", "low rank"], [0.01, 1, 100], ["clean", "big prior", "dirty"]
    )
)


def case(ways, shots, kind, strength, variant):
    """Support then query features, labels, a prior, weights, the strength and a read-out."""
    rng, n = np.random.default_rng(0), ways * shots
    labels = np.arange(n + 10) % ways
    z = 2 + 0.7 * rng.normal(size=640) + 0.5 * rng.normal(size=(ways, 640))[labels]
    z = np.maximum(z + 0.8 * rng.normal(size=z.shape), 0) * rng.uniform(0.7, 1.4, (n + 10, 1))
    if kind in ("centred", "low rank"):
        z = (z - z[:n].mean(axis=0)) * (np.arange(640) < (16 if kind == "low rank" else 640))
    if kind != "raw":
        z /= np.linalg.norm(z, axis=1, keepdims=True)
    prior = rng.uniform(-1, 1, (n, ways)) * (30 if variant == "big prior" else 0.5)
    weights = np.ones(n)
    if variant == "dirty":
        # A duplicate with another label, one with the same label, a zero row and an absent class.
        for copy, row in duplicates(ways, shots):
            z[copy], prior[copy] = z[row], prior[row]
        z[2], weights[labels[:n] == ways - 1] = 0, 0
    arrays = z, np.eye(ways)[labels[:n]], prior, weights, strength, rng.normal(size=(10, ways))
    return [np.float32(a) for a in arrays]


def duplicates(ways, shots):
    return [(1, 0), (ways + 3, 3)][:shots]


@partial(jax.jit, static_argnums=(0, 1))
def solve(loss, tol, z, y, prior, weights, strength, readout):
    """The queries' correction and its gradients in the features and the prior; the solution."""

    def total(z, prior):
        gram = z @ z[: len(y)].T
        options = {"strength": strength, "prior": prior, "weights": weights, "tol": tol}
        budget = 50_000 if tol < 1e-6 else None
        found = solve_dual(gram[: len(y)], y, loss=loss, max_steps=budget, **options)
        correction = gram[len(y) :] @ found.value
        return jnp.sum(readout * correction), (correction, found)

    grads, (correction, found) = jax.grad(total, (0, 1), has_aux=True)(z, prior)
    return [correction, *grads], found


def relative_gap(loss, dual, z, y, prior, weights, strength, _):
    """The duality gap from its definition, which certifies the float64 reference."""
    correction = z[: len(y)] @ z[: len(y)].T @ dual
    scores, real = prior + correction, weights > 0
    p = y - strength * dual / np.where(real, weights, 1)[:, None]
    if loss == "square":
        value, conjugate = ((scores - y) ** 2).sum(1) / 2, ((p - y) ** 2 / 2 + (p - y) * y).sum(1)
    else:
        np.testing.assert_allclose(np.abs(p).sum(axis=1), 1, atol=1e-4)
        top = special.logsumexp(scores, axis=1) if loss == "softmax" else (scores + 1 - y).max(1)
        value = top - (scores * y).sum(1)
        conjugate = -(special.entr(np.abs(p)) if loss == "softmax" else p * (1 - y)).sum(1)
    gap = weights @ (value + conjugate - ((p - y) * scores).sum(1))
    return abs(gap) / (1 + weights @ value)


@each_loss
@pytest.mark.parametrize(("ways", "shots"), [(5, 1), (5, 5), (20, 5)])
def test_solved_or_flagged(loss, ways, shots):
    # The largest shape takes the cases in which a fixed penalty or a start from zero fails.
    chosen = [("raw", 0.01, "big prior"), ("cosine", 100, "clean"), ("cosine", 1, "big prior")]
    for kind, strength, variant in chosen if ways == 20 else GRID:
        arrays, name = case(ways, shots, kind, strength, variant), (kind, strength, variant)
        answers, found = jax.tree.map(np.array, solve(loss, 1e-5, *arrays))
        if not found.converged:
            assert (kind, variant) == ("raw", "dirty"), name
            continue
        with jax.enable_x64(True):
            wide = [np.float64(a) for a in arrays]
            expected, reference = jax.tree.map(np.array, solve(loss, 1e-9, *wide))
        assert relative_gap(loss, reference.value, *wide) < 1e-5, name
        if variant == "dirty":
            # The hinge's dual need not be unique over copies, but its sum over them is.
            for grads, (copy, row) in itertools.product(
                answers[1:] + expected[1:], duplicates(ways, shots)
            ):
                grads[row], grads[copy] = grads[row] + grads[copy], 0
        for answer, truth in zip(answers, expected, strict=True):
            assert np.linalg.norm(answer - truth) <= 1e-2 * np.linalg.norm(truth) + 1e-9, name


@each_loss
def test_degenerate_problems(loss):
    z, y, prior, weights, strength, readout = case(5, 5, "cosine", 1, "clean")
    for features, real in [
        (z, 0 * weights),
        (z, np.float32(np.arange(25) == 0)),
        (0 * z, weights),
        (0 * z + z[0], weights),
    ]:
        arrays = features, y, prior, real, strength, readout
        answers, found = jax.device_get(solve(loss, 1e-5, *arrays))
        assert found.converged
        assert all(np.isfinite(a).all() for a in answers)
        assert not found.value[real == 0].any()
        assert relative_gap(loss, np.float64(found.value), *map(np.float64, arrays)) < 1e-3


@each_loss
def test_nan_in_one_task_is_flagged_and_harms_no_other(loss):
    z, y, *_ = case(5, 5, "cosine", 1, "clean")
    grams = np.tile(z[:25] @ z[:25].T, (8, 1, 1))
    grams[3, 4, :] = grams[3, :, 4] = np.nan
    found = jax.vmap(lambda gram: solve_dual(gram, y, loss=loss, strength=1.0))(grams)
    assert found.converged.tolist() == [task != 3 for task in range(8)]
    assert np.isnan(found.value[3]).any()
    assert (
        relative_error(found.value[2], solve_dual(grams[0], y, loss=loss, strength=1.0).value)
        < 1e-4
    )


def test_nearly_equal_rows_at_a_strength_below_rounding_are_flagged():
    rng = np.random.default_rng(0)
    z = np.float32(rng.normal(size=(50, 1, 8)) + 1e-4 * rng.normal(size=(50, 2, 8)))
    y = jnp.array([[1.0], [2.0]])
    found = jax.vmap(lambda a: solve_dual(a @ a.T, y, loss="square", strength=1e-7))(z)
    assert not found.converged.any()
