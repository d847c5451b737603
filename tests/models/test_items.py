"""The classifier of new classes, and the pretrained encoders under it."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import kernmeta
from kernmeta import FewShotClassifier, InputError
from kernmeta.encoders.pretrained import pretrained
from tests import tiny_models
from tests.helpers import ROOT

SAVED = ROOT / "tests" / "models" / "format-1"
TEXTS = ["ab", "", "The Quick brown fox?", "word " * 99, *(f"{'xy ' * n}z" for n in range(40))]
PIXELS = np.random.RandomState(0).randint(256, size=(3, 12, 12, 3), dtype=np.uint8)
X, Y = load_digits(return_X_y=True)
SUPPORT = np.concatenate([np.flatnonzero(digit == Y)[:3] for digit in range(10)])


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    return tiny_models.dinov2(root), tiny_models.minilm(root)


def embeddings(folders):
    return pretrained(folders[0]).network.of_pixels(PIXELS), pretrained(folders[1])(TEXTS)


@pytest.mark.filterwarnings("ignore:::(torch|transformers)")
def test_the_encoders_match_transformers(folders):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from benchmarks.peers import encoders

    config = pretrained(folders[0]).config
    photos = encoders.photos(folders[0], config["image_mean"], config["image_std"])(PIXELS, 2)
    texts = encoders.sentences(folders[1], 100)(TEXTS, 8)
    for found, expected in zip(embeddings(folders), (photos, texts), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_encoders_match_what_transformers_gave(folders):
    """For where PyTorch is absent."""
    photos, texts = embeddings(folders)
    np.testing.assert_allclose(photos[:, 0], [0.33327, -0.15307, 0.8672], atol=1e-4)
    np.testing.assert_allclose(
        texts[:5, 0], [-1.20231, -1.18679, -0.56941, -0.66504, -0.84503], atol=1e-4
    )


def test_a_model_file_holds_its_encoder(folders, tmp_path):
    copy = shutil.copytree(folders[1], tmp_path / "encoder")
    model = clone(FewShotClassifier(pretrained(copy))).adapt(TEXTS[:4], ["a", "b", "a", "b"])
    model.save(tmp_path / "model")
    shutil.rmtree(copy)
    found = kernmeta.load(tmp_path / "model").adapt(TEXTS[:4], ["a", "b", "a", "b"])
    np.testing.assert_array_equal(found.predict_proba(TEXTS), model.predict_proba(TEXTS))


def test_a_classifier_of_format_1_still_predicts_what_it_did():
    expected = json.loads((SAVED / "messages.json").read_text())
    found = kernmeta.load(SAVED / "messages.safetensors").predict_proba(list(expected))
    np.testing.assert_allclose(found, list(expected.values()), atol=1e-3)


def test_other_models_and_wrong_items_are_named(folders, tmp_path):
    with pytest.raises(InputError, match=r"Item 1 is nan, but .* needs a string"):
        pretrained(folders[1])(["a", np.nan])
    with pytest.raises(InputError, match="takes a list"):
        pretrained(folders[0])("photo.png")
    with pytest.raises(InputError, match=r"Could not load .*config.json"):
        pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(InputError, match="it is a gpt2 model"):
        pretrained(tmp_path)


def test_features_need_no_fit_and_no_scaling_and_confidence_is_honest():
    model = FewShotClassifier().adapt(X[SUPPORT], Y[SUPPORT])
    chances, accuracy = model.predict_proba(X), model.score(X, Y)
    assert accuracy > LogisticRegression(C=10).fit(X[SUPPORT] / 16, Y[SUPPORT]).score(X / 16, Y)
    assert abs(chances.max(axis=1).mean() - accuracy) < 0.12
    moved = FewShotClassifier().adapt(1e6 * X[SUPPORT][::-1] + 5, Y[SUPPORT][::-1])
    assert np.mean(moved.predict(1e6 * X + 5) == model.predict(X)) > 0.998
    np.testing.assert_allclose(model.predict_proba(X[7:8]), chances[7:8], atol=1e-4)


def test_a_frames_columns_are_encoded_and_found_by_name():
    frame = pd.DataFrame(
        {"grams": [900, 5000, 1000, 4900], "colour": ["red", "red", "blue", "blue"]}
    )
    model = FewShotClassifier().adapt(frame, [True, False, True, False])
    assert model.predict(pd.DataFrame({"Colour": ["green"], "grams": [800]})).tolist() == [True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.adapt(X[:3], [1, 1, 1]), "two or more classes"),
        (lambda m: m.adapt(X[:3], [1, None, 2]), "Row 1 .* a label is needed"),
        (lambda m: m.adapt(["a", "b"], [1, 2]), "give encoder="),
        (lambda m: m.adapt([[1], [np.nan]], [1, 2]), "Row 1 of X is NaN"),
        (lambda m: m.adapt(X[:3], Y[:3], groups=[1, 1, 2]), "Call fit with groups"),
        (lambda m: m.adapt(np.ones((100_001, 1)), np.arange(100_001) % 2), "are 100,000"),
        (lambda m: m.fit(X, Y % 5), "Too few classes: 5"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call(FewShotClassifier())
