import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scipy import ndimage

from kernmeta import InputError, tasks
from kernmeta.tasks import Augmentation, augmentation
from kernmeta.training.evaluation import first_episodes
from tests.helpers import KEY, assert_close

IMAGE = np.random.default_rng(0).uniform(0.3, 0.7, (6, 6, 3)).astype(np.float32)


def test_crops_shifts_and_flips_reach_every_view_and_no_other():
    padded = np.pad(IMAGE, [(1, 1), (1, 1), (0, 0)])
    views = [
        padded[i : i + 5, j : j + 5][:, ::way]
        for i in range(4)
        for j in range(4)
        for way in (1, -1)
    ]
    found = jax.jit(Augmentation(shift=1, crop=5, flip=True))(np.stack([IMAGE] * 400), KEY)
    assert {a.tobytes() for a in np.asarray(found)} == {a.tobytes() for a in views}


def test_warping_and_recolouring_against_scipy_and_pillow():
    matrix, offset = np.array([[1.1, 0.2], [-0.1, 0.9]], np.float32), np.float32([0.5, -1])
    shift = 2.5 + offset - matrix @ [2.5, 2.5]
    planes = [
        ndimage.affine_transform(a, matrix, shift, order=1, mode="grid-constant")
        for a in IMAGE.transpose(2, 0, 1)
    ]
    warp = jax.jit(augmentation._warped)
    assert_close(warp(IMAGE, np.arange(6), np.arange(6), matrix, offset), np.stack(planes, axis=2))

    image = ImageEnhance.Color(Image.fromarray(np.uint8(255 * IMAGE + 0.5))).enhance(1.3)
    image = ImageEnhance.Brightness(ImageEnhance.Contrast(image).enhance(0.7)).enhance(1.2)
    assert_close(
        jax.jit(augmentation._recoloured)(IMAGE, np.arange(6), 1.2, 0.7, 1.3),
        np.asarray(image) / 255,
        0.02,
    )


def test_images_keep_their_labels_and_only_queries_are_smoothed():
    labels = np.arange(40) // 4
    pixels = np.broadcast_to(labels.astype(np.uint8)[:, None, None, None], (40, 2, 2, 1))
    drawn = tasks.images(pixels, labels, ways=3, shots=2, queries=1, smoothing=0.1)
    support, query, classes = first_episodes(drawn, 20, 0)
    for rows in (support, query):
        meant = np.take_along_axis(classes.argmax(2), rows.y.argmax(2), axis=1)
        assert_close(255 * rows.x[..., 0, 0, 0], meant)
    assert (support.y.max(), sorted(query.y[0, 0])) == (1, pytest.approx([0.05, 0.05, 0.9]))
    with pytest.raises(InputError, match=r"uint8.*not float64\[40, 2, 2, 1\]"):
        tasks.images(pixels / 255, labels, ways=3, shots=2, queries=1)


@pytest.mark.parametrize("one_side", [False, True])
def test_head_poses_follow_the_protocol(one_side):
    faces = np.moveaxis(np.indices((3, 7, 19), np.uint8), 0, 3)[:, :, :, None, None]
    support, query, _ = first_episodes(
        tasks.head_poses(faces, shots=10, queries=9, one_side=one_side), 250, 0
    )
    subject, pitch, yaw = np.rint(255 * np.hstack([support.x, query.x])[:, :, 0, 0]).transpose(
        2, 0, 1
    )
    assert_close(np.hstack([support.y, query.y])[..., 0], (pitch - 3) / 3)
    assert np.all(subject == subject[:, :1])
    assert (set(subject.flat), set(pitch.flat)) == (set(range(3)), set(range(7)))
    assert set(yaw.flat) == set(range(10 if one_side else 19))
    assert one_side or np.all(np.sort(yaw) == np.arange(19))
    # A sinusoid of unit frequency obeys this recurrence, up to the rounding of its three terms.
    level = pitch - 3
    assert np.abs(
        level[:, 2:] + level[:, :-2] - 2 * np.cos(1) * level[:, 1:-1]
    ).max() <= 1 + np.cos(1)
