from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal

from kernmeta.encoders import convolution
from tests.helpers import assert_close


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def derivatives(function, x, w):
    """The value, the gradient, and second derivatives in forward and in reverse mode."""

    def loss(pair):
        outputs = jax.tree.leaves(function(*pair))
        return sum(jnp.sin(y / jax.lax.stop_gradient(abs(y).max())).sum() for y in outputs)

    def size(pair):
        return sum(jnp.sum(g**2) for g in jax.grad(loss)(pair))

    def everything(pair):
        return function(*pair), *jax.jvp(jax.grad(loss), (pair,), (pair,)), jax.grad(size)(pair)

    return jax.tree.leaves(jax.jit(everything)((x, w)))


def assert_same_derivatives(ours, theirs, x, w):
    for pair in zip(derivatives(ours, x, w), derivatives(theirs, x, w), strict=True):
        assert_close(*pair, 2e-5)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 3, 3), (3, 7, 8), (7, 10, 9), (2, 21, 21)])
def test_every_size_of_tile_against_scipy(shape):
    x, w = normal(*shape, 16), normal(3, 3, 16, 2)
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    expected = [signal.correlate(padded, w[None, ..., o], "valid") for o in range(2)]
    found = jax.jit(partial(convolution.convolve, border=1))(x, w)
    assert_close(found, np.concatenate(expected, axis=3), 1e-5)


@pytest.mark.parametrize(
    ("window", "channels", "stride", "border"), [(3, 16, 1, 1), (3, 2, 2, 0), (1, 16, 1, 0)]
)
def test_first_and_second_derivatives_are_the_native_ones(window, channels, stride, border):
    both = (
        partial(f, stride=stride, border=border) for f in (convolution.convolve, convolution.native)
    )
    assert_same_derivatives(*both, normal(2, 5, 3, channels), normal(window, window, channels, 4))


@pytest.mark.parametrize("axes", [(0, None), (0, 0), (None, 0)])
def test_tasks_may_share_their_weights_or_their_images(axes):
    x, w = normal(2, 3, 2, 2, 16), normal(2, 3, 3, 16, 4)
    pair = tuple(a[0] if axis is None else a for a, axis in zip((x, w), axes, strict=True))

    def slopes(convolve):
        def loss(x, w):
            return jnp.sin(convolve(x, w, border=1)).sum()

        return jax.jit(jax.vmap(jax.value_and_grad(loss, (0, 1)), axes))(*pair)

    assert_close(slopes(convolution.convolve), slopes(convolution.native), 2e-5)


@pytest.mark.parametrize("height", [4, 5])
def test_a_first_layer_pools_and_sums_as_the_plain_operations_do(height):
    def plain(x, w):
        y = convolution.native(x, w, border=1)
        return nn.max_pool(y, (2, 2), (2, 2)), y.sum(axis=(0, 1, 2)), (y**2).sum(axis=(0, 1, 2))

    x = normal(3, height, 6, 3)
    x[0] = 0  # Ties.
    assert_same_derivatives(convolution.convolve_and_pool, plain, x, normal(3, 3, 3, 4))
