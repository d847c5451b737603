import re
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

from kernmeta import Episode, Examples, InputError, encoders, methods
from kernmeta.encoders.base import Training
from kernmeta.encoders.convnets import drop_block
from kernmeta.encoders.convolution import native
from kernmeta.episodes import TASK_AXIS
from kernmeta.training.step import Carry, meta_step
from tests.helpers import KEY, assert_close, assert_identical

RNG = np.random.default_rng(0)


def start(encoder, x):
    """Random parameters, so that some of BatchNorm's scales are negative."""
    params, state = jax.eval_shape(encoder.init, KEY, x)
    params = jax.tree.map(lambda a: RNG.normal(size=a.shape).astype(np.float32), params)
    return params, jax.tree.map(lambda a: np.ones(a.shape, np.float32), state)


def normalized(layer, x):
    y = native(x, layer["filters"], border=len(layer["filters"]) // 2)
    variables = {"params": {"scale": layer["scale"], "bias": layer["shift"]}}
    variables["batch_stats"] = dict.fromkeys(["mean", "var"], jnp.ones(y.shape[3]))
    return nn.BatchNorm(False, momentum=0.9).apply(variables, y, mutable="batch_stats")


def pooled(x):
    return nn.max_pool(x, (2, 2), (2, 2))


def plain_conv4(params, x):
    for layer in params.values():
        x = pooled(nn.relu(normalized(layer, x)[0]))
    return x


def plain_resnet(params, x):
    y = nn.leaky_relu(normalized(params["block1a"], x)[0], 0.1)
    y = nn.leaky_relu(normalized(params["block1b"], y)[0], 0.1)
    y = normalized(params["block1c"], y)[0] + normalized(params["shortcut1"], x)[0]
    return pooled(nn.leaky_relu(y, 0.1))


@pytest.mark.parametrize(
    ("encoder", "plain", "first"),
    [
        (encoders.conv4((16, 3)), plain_conv4, "block1"),
        (encoders.resnet12((3,), drop_rate=0), plain_resnet, "block1a"),
    ],
)
def test_training_equals_flaxs_layers_on_the_real_rows_of_all_tasks(encoder, plain, first):
    x, weight = RNG.random((2, 3, 6, 6, 3), np.float32), np.array([[1, 0, 1], [1, 1, 1.0]])
    params, state = start(encoder, x[0])

    def ours(params):
        def task(x, weight):
            return encoder.apply(params, state, x, Training(KEY, weight))

        z, states = jax.vmap(task, axis_name=TASK_AXIS)(x, weight)
        return jnp.sin(z[weight > 0]).sum(), states["batch_stats"][first]["running"]

    def theirs(params):
        running = normalized(params[first], x[weight > 0])[1]["batch_stats"]
        both = {"mean": running["mean"], "variance": running["var"]}
        return jnp.sin(plain(params, x[weight > 0])).sum(), optax.tree.scale(
            np.ones((2, 1)), jax.tree.map(lambda a: a[None], both)
        )

    found, expected = (jax.jit(jax.value_and_grad(f, has_aux=True))(params) for f in (ours, theirs))
    assert_close(found[0], expected[0])
    assert_close(found[1], expected[1], 1e-3)

    embed = jax.jit(lambda x: encoder.apply(params, state, x, None))
    (alone, kept), (among, _) = embed(x[0]), embed(np.r_[x[0, :1], 100 + x[1, 1:]])
    assert_identical((alone[0], kept), (among[0], state))


def test_conv3_equals_strided_and_dilated_convolutions_and_takes_bytes():
    encoder, pixels = encoders.conv3((2, 2, 2)), RNG.integers(256, size=(2, 40, 37, 1), dtype="u1")
    params, state = start(encoder, pixels)
    x = pixels / np.float32(255)
    for depth in "123":
        layout = ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(
            x, params[f"filters{depth}"], (2, 2), "VALID", None, (2, 2), layout
        )
        x = np.maximum(np.asarray(x) + params[f"bias{depth}"], 0)
    assert_close(jax.jit(encoder.apply)(params, state, pixels, None)[0], x.reshape(2, -1))


@pytest.mark.parametrize(
    ("encoder", "size", "features"),
    [
        (encoders.conv3(), 100, 2916),
        (encoders.conv4(), 84, 1600),
        (encoders.conv4(average=True), 84, 64),
        (encoders.resnet12(), 84, 16_000),
    ],
)
def test_the_published_sizes_and_bad_shapes(encoder, size, features):
    def embed(*shape):
        return jax.eval_shape(lambda: encoder.apply(*variables, jnp.zeros(shape), None))[0]

    variables = start(encoder, np.zeros((1, size, size, 3), np.float32))
    assert embed(2, size, size, 3).shape == (2, features)
    with pytest.raises(InputError, match=r"at least \d+ pixels.*\(2, 15, 15, 3\)"):
        embed(2, 15, 15, 3)
    with pytest.raises(InputError, match="takes 3 channels, but x has 1"):
        embed(2, size, size, 1)


def test_drop_block_drops_whole_squares_at_its_rate_and_keeps_the_mean():
    found = np.asarray(
        jax.jit(drop_block, static_argnums=3)(KEY, np.ones((50, 10, 10, 20)), 0.1, 5)
    )
    counts = (found == 0).sum(axis=(1, 2))
    assert counts[counts > 0].min() == 25
    assert np.mean(found == 0) == pytest.approx(0.1, abs=0.015)
    assert found.mean() == pytest.approx(1)


@pytest.mark.parametrize("name", ["metaprox", "maml"])
def test_accelerators_get_native_convolutions_in_bfloat16_and_a_head_in_float32(name):
    encoder = encoders.conv4((16, 4), dtype="bfloat16")
    encoder = encoders.resnet12((4,) * 3, dtype="bfloat16") if name == "metaprox" else encoder
    learner, optimizer = methods.METHODS[name](encoder, classify=True), optax.sgd(0.1)
    rows = Examples(np.zeros((2, 9, 8, 8, 3), np.float32), np.zeros((2, 9, 9), np.float32))
    batch = Episode(rows, rows)
    params, state = jax.eval_shape(learner.init, KEY, jax.tree.map(lambda a: a[0], batch))
    assert {a.dtype.name for a in jax.tree.leaves((params, state))} == {"float32"}
    export = jax.export.export(
        jax.jit(partial(meta_step, learner, optimizer)), platforms=["tpu", "cuda"]
    )
    text = export(
        Carry(params, state, optimizer.init(params)), batch, jax.random.split(KEY)
    ).mlir_module()
    convolutions, products = (
        re.findall(rf"stablehlo\.{op}.*", text) for op in ("convolution", "dot_general")
    )
    assert convolutions and all("bf16" in line for line in convolutions)
    assert products and all("HIGHEST" in line and "bf16" not in line for line in products)
    assert not re.search(r"f64|custom_call @\w*callback", text)


def test_maml_normalises_by_the_support_alone_in_training_as_in_use():
    learner = methods.maml(encoders.conv4((4,)), classify=True, inner_steps=1)
    x = 5 + np.random.default_rng(0).normal(size=(9, 4, 4, 1)).astype(np.float32)
    y = np.eye(3, dtype=np.float32)[np.arange(9) % 3]
    episode = Episode(Examples(x[:6], y[:6]), Examples(x[6:], y[6:]))

    @jax.jit
    def run(episode):
        params, state = learner.init(KEY, episode)
        adapted, _ = learner.adapt(params, state, episode.support, KEY)
        scores = learner.predict(params, state, adapted, episode.query.x).scores
        return scores, learner.objective(params, state, episode, KEY)[0]

    scores, loss = run(episode)
    assert_close(loss, optax.softmax_cross_entropy(scores, y[6:]).mean())
    # BatchNorm takes a common factor out, which running statistics would not.
    scaled = Episode(Examples(3 * x[:6], y[:6]), Examples(3 * x[6:], y[6:]))
    np.testing.assert_allclose(run(scaled)[0], scores, atol=1e-3)
    crowded = episode._replace(
        query=Examples(x[6:] * np.float32([1, 9, 9])[:, None, None, None], y[6:])
    )
    np.testing.assert_allclose(run(crowded)[0][0], scores[0], atol=1e-5)
