import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from kernmeta import losses, solve_dual
from kernmeta.dual import implicit
from tests.helpers import relative_error

each_loss = pytest.mark.parametrize("loss", losses.LOSSES)

RNG = np.random.default_rng(0)
# Soft labels, so that there is room to move them within the simplex. The last row is padding.
POINT = {
    "z": RNG.normal(size=(9, 12)) / 3,
    "targets": 0.7 * np.eye(3)[np.arange(9) % 3] + 0.1,
    "prior": RNG.normal(size=(9, 3)) / 3,
    "weights": np.r_[RNG.uniform(0.5, 2, 8), 0],
    "strength": np.array(1.3),
}
DIRECTION = {name: RNG.normal(size=a.shape) * (a != 0) for name, a in POINT.items()}
DIRECTION["targets"] -= DIRECTION["targets"].mean(axis=1, keepdims=True)
READOUT = RNG.normal(size=(9, 3)).astype(np.float32)


def outer(loss, tol=1e-5):
    def function(point):
        rest = {name: value for name, value in point.items() if name != "z"}
        gram = point["z"] @ point["z"].T
        return jnp.sum(READOUT * jnp.sin(gram @ solve_dual(gram, loss=loss, tol=tol, **rest).value))

    return function


def central_difference(function, direction, step=1e-5):
    above, below = (
        function(jax.tree.map(lambda a, d, t=t: a + t * d, POINT, direction)) for t in (step, -step)
    )
    return jax.tree.map(lambda a, b: np.asarray(a - b) / (2 * step), above, below)


@each_loss
def test_float32_derivatives_in_every_argument_equal_float64_finite_differences(loss):
    function = outer(loss)
    grads = jax.jit(jax.grad(function))(POINT)
    forward = jax.jit(lambda direction: jax.jvp(function, (POINT,), (direction,))[1])
    exact = jax.jit(outer(loss, 1e-12))
    for name in POINT:
        direction = {other: d * (other == name) for other, d in DIRECTION.items()}
        with jax.enable_x64(True):
            expected = central_difference(exact, direction)
        assert abs(expected) > 1e-3
        assert np.vdot(grads[name], direction[name]) == pytest.approx(expected, rel=2e-3), name
        assert forward(direction) == pytest.approx(expected, rel=2e-3), name


@each_loss
def test_second_derivatives_equal_finite_differences(loss):
    with jax.enable_x64(True):
        both = jax.jit(lambda p: jax.jvp(jax.grad(outer(loss, 1e-12)), (p,), (DIRECTION,)))
        found, expected = both(POINT)[1], central_difference(lambda p: both(p)[0], DIRECTION)
    for name in POINT:
        assert relative_error(found[name], expected[name]) < 1e-4, name


@each_loss
def test_lowers_for_accelerators_at_full_precision_and_builds_nothing_large(loss):
    rows, ways = 37, 11

    def solve(gram, y, prior):
        return solve_dual(gram, y, loss=loss, strength=1.0, prior=prior)

    function = jax.jit(jax.grad(lambda *arrays: solve(*arrays).value[0, 0], (0, 2)))
    arrays = np.eye(rows), np.ones((rows, ways)), np.ones((rows, ways))
    text = jax.export.export(function, platforms=["tpu", "cuda"])(*arrays).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST, HIGHEST" in line for line in products)
    assert "f64" not in text
    sizes = [np.prod([*map(int, s.split("x"))]) for s in re.findall(r"tensor<([\dx]+)xf32", text)]
    assert max(sizes) == rows * rows


@pytest.mark.parametrize("diagonal", [(0.0, 0.0), (-1.0, -1.0), (1.0, 0.0)])
def test_a_backward_solve_that_fails_gives_nan(diagonal):
    assert np.isnan(implicit.solve_by_cg(lambda x: jnp.array(diagonal) * x, jnp.ones(2))).all()
