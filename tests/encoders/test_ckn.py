import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from PIL import Image
from scipy import ndimage
from sklearn.datasets import load_digits

import kernmeta
from kernmeta import InputError
from kernmeta.datasets import read_fasta, sequences
from kernmeta.encoders import Layer, ckn, learn_ckn
from kernmeta.encoders.ckn import fitting, layers

DIGITS = load_digits()
X = np.float32(DIGITS.images[..., None] / 16)
RNG = np.random.default_rng(0)
DNA = ["".join(RNG.choice(list("ACGT"), length)) for length in RNG.integers(20, 24, 40)]


def test_the_exact_kernel_equals_a_sum_over_patches_and_pooling_is_gaussian():
    a, b = (
        np.lib.stride_tricks.sliding_window_view(np.pad(x[..., 0], 1), (3, 3)).reshape(64, 9)
        for x in X[:2]
    )
    scale = np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1))
    expected = np.mean(scale * np.exp((a @ b.T / np.maximum(scale, 1e-9) - 1) / 0.36))
    found = ckn.exact_kernel(ckn.Network([Layer(1, 3, 0)]), X[:1], X[1:2])
    assert found[0] == pytest.approx(expected, rel=1e-4)
    image = RNG.normal(size=(1, 15, 15, 1)).astype(np.float32)
    blurred = ndimage.gaussian_filter(image, 3 / 2**0.5, mode="constant", radius=3, axes=(1, 2))
    np.testing.assert_allclose(
        jax.jit(layers.pool, static_argnums=1)(image, 3), blurred[:, 1::3, 1::3], atol=1e-6
    )


def test_features_approach_the_exact_kernel_as_filters_grow():
    errors = []
    for width in (4, 16, 256):
        model = learn_ckn(
            X[:200],
            [Layer(width, 3, 2), Layer(width, 2, 2, 0.8)],
            input="raw",
            steps=3,
            patches=4000,
        )
        z = model(X[200:220])
        if not errors:
            exact = ckn.exact_kernel(model.network, X[200:210], X[210:220])
        errors.append(np.abs(np.sum(z[:10] * z[10:], axis=1) / exact - 1).mean())
    assert errors[0] > 2 * errors[1] > 4 * errors[2] and errors[2] < 0.01


def test_gradients_equal_finite_differences_with_clustered_filters_and_blank_images():
    network = ckn.Network([Layer(6, 3, 2), Layer(5, 1, 2, 0)])
    x = np.concatenate([X[:2], 0 * X[:1], 0 * X[:1] + 1])
    probe, shapes = np.float32(RNG.normal(size=(4, 2, 2, 5))), [(3, 3, 1, 6), (1, 1, 6, 5)]
    loss = lambda point: jnp.sum(probe * network({"filters": point[:2]}, point[2]))  # noqa: E731
    gradient, value = jax.jit(jax.grad(loss)), jax.jit(loss)
    for spread in (1, 1e-2, 0):
        point = [np.float32(1 + spread * RNG.normal(size=s)) for s in shapes] + [x]
        found = gradient(point)
        assert all(np.isfinite(g).all() for g in found)
        way = [RNG.normal(size=s) for s in shapes] + [x * RNG.normal(size=x.shape)]
        with jax.enable_x64(True):
            ends = [
                float(value([p + h * d for p, d in zip(point, way, strict=True)]))
                for h in (1e-6, -1e-6)
            ]
        slope = sum(np.vdot(g, d) for g, d in zip(found, way, strict=True))
        assert slope == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=0.02)


def test_kmeans_equals_lloyds_steps_and_updates_stay_on_the_sphere():
    x = np.float32(DIGITS.data / np.linalg.norm(DIGITS.data, axis=1, keepdims=True))
    centres = x[:300]
    for _ in range(2):
        centres = np.eye(300)[(x @ centres.T).argmax(axis=1)].T @ x
        centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    np.testing.assert_allclose(fitting.spherical_kmeans(x, x[:300], 2), centres, atol=1e-5)
    params = {"filters": [np.ones((1, 1, 2, 1))], "head": np.ones(2)}
    moved = optax.apply_updates(params, ckn.on_sphere().update(params, (), params)[0])
    assert np.linalg.norm(moved["filters"][0]) == pytest.approx(1) and moved["head"][0] == 2


@pytest.mark.parametrize("kind", ["gradients", "whitened"])
def test_five_labels_a_class_suffice_and_the_model_file_holds_the_network(kind, tmp_path):
    pixels = np.uint8(255 * X)
    encoder = learn_ckn(
        pixels[:300],
        [Layer(12, 1 + 2 * (kind == "whitened")), Layer(32, 3, 2)],
        input=kind,
        patches=4000,
    )
    few = np.concatenate([np.flatnonzero(DIGITS.target == c)[:5] for c in range(10)])
    model = kernmeta.FewShotClassifier(encoder).adapt(pixels[few], DIGITS.target[few])
    assert model.score(pixels[1000:1100], DIGITS.target[1000:1100]) > 0.75
    model.save(tmp_path / "model.safetensors")
    Image.fromarray(pixels[1000, ..., 0]).save(tmp_path / "digit.png")
    loaded = kernmeta.load(tmp_path / "model.safetensors")
    assert loaded.predict([tmp_path / "digit.png"]) == model.predict(pixels[1000:1001])
    blank = np.zeros((1, 8, 8), np.uint8)
    np.testing.assert_array_equal(loaded.predict_proba(blank), model.predict_proba(blank))
    assert np.isfinite(model.predict_proba(blank)).all()


def test_a_sequences_features_do_not_depend_on_its_padding():
    model = learn_ckn(DNA, [Layer(8, 4, 1), Layer(8, 2, 0)], input="sequence")
    alone = jax.jit(model.network)(model.params, sequences.one_hot([DNA[0]], len(DNA[0])))
    np.testing.assert_allclose(model([DNA[0].lower(), DNA[1] * 3])[0], alone.ravel(), atol=1e-5)
    with pytest.raises(InputError, match="Sequence 1 has 4 bases, and the filters need 5"):
        model([DNA[0], "ACGT"])


def test_fasta_as_people_save_it(tmp_path):
    path = tmp_path / "a.fa"
    path.write_bytes(b"\xef\xbb\xbf>one x\r\nacgt\r\nNR \r\n\r\n; note\r\n>two\r\nACGU")
    names, found = read_fasta(path)
    assert (names, found) == (["one x", "two"], ["ACGTNR", "ACGU"])
    assert sequences.one_hot(found, 6)[:, 0, 3:].tolist() == [
        [[0, 0, 0, 1], [0.25] * 4, [0.5, 0, 0.5, 0]],
        [[0, 0, 0, 1], [0] * 4, [0] * 4],
    ]
    for text, message in [
        (">a\nAC\n>b\nAC\nGE", "record 'b' has 'E' at base 4"),
        ("AC", "not FASTA"),
    ]:
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_fasta(path)


@pytest.mark.parametrize(
    ("items", "settings", "kind", "message"),
    [
        (np.ones((3, 8, 8)), [(20, 3)], "raw", "20 filters, but the data gave only 9 distinct"),
        (X[:3], [(4, 3, 4), (4, 3, 4)], "raw", "layer 2 would pool 2 by 2 positions by 4"),
        (np.nan * X[:3], None, "raw", "Image 0 is NaN"),
        (DNA, [(4, 3, 2)], "sequence", "Unequal lengths need pool=0"),
    ],
)
def test_bad_input_is_explained(items, settings, kind, message):
    with pytest.raises(InputError, match=message):
        learn_ckn(items, settings, input=kind)
