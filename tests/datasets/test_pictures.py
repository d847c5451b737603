import numpy as np
import pytest
from PIL import Image

from kernmeta import InputError
from kernmeta.datasets import pictures
from kernmeta.datasets.pictures import Format

# Four grey quarters, so that any turn, flip or change of range shows.
GREY = np.kron(np.array([[0, 85], [170, 255]], np.uint8), np.ones((16, 16), np.uint8))
CLEAN = Image.fromarray(GREY)


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # The viewer must turn it clockwise.
    CLEAN.rotate(90).save(path, exif=exif, quality=95)


def ink_on_nothing(path):
    Image.fromarray(np.dstack([0 * GREY] * 3 + [255 - GREY])).save(path)


WAYS_TO_SAVE = {
    "grey.png": CLEAN.save,
    "LOUD.JPG": CLEAN.convert("RGB").save,
    "palette.gif": CLEAN.convert("P").save,
    "transparent.png": ink_on_nothing,
    "deep.png": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "deep.tif": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "float.tiff": Image.fromarray(GREY.astype(np.float32) / 255).save,
    "print.jpg": CLEAN.convert("CMYK").save,
    "turned.jpeg": turned,
    "large.jpg": CLEAN.resize((1600, 1600), Image.Resampling.NEAREST).save,
    "wide.bmp": Image.fromarray(np.pad(GREY, [(0, 0), (20, 20)], mode="edge")).save,
    "猫 и пёс.webp": CLEAN.save,
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", WAYS_TO_SAVE)
def test_every_way_to_save_a_picture_gives_the_same_pixels(name, channels, tmp_path):
    WAYS_TO_SAVE[name](tmp_path / name)
    for stray in (".DS_Store", "._shadow.jpg", "Thumbs.db", "notes.txt"):
        (tmp_path / stray).write_text("stray")
    (found,) = pictures.decode(pictures.find(tmp_path), Format(16, channels))
    assert found.shape == (16, 16, channels)
    np.testing.assert_allclose(found[3::9, 3::9].T, [GREY[::16, ::16].T] * channels, atol=4)


def test_a_bad_picture_is_named(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
    Image.fromarray(noise).save(whole := tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes(whole.read_bytes()[:1500])
    (tmp_path / "page.png").write_text("<html>")
    (tmp_path / "phone.heic").write_text("unknown")
    Image.new("1", (11_000, 11_000)).save(tmp_path / "huge.png")
    causes = {"cut.jpg": "truncated", "page.png": "damaged", "phone.heic": "format"}
    for name, cause in (causes | {"huge.png": "more than 120,000,000 pixels"}).items():
        assert tmp_path / name in pictures.find(tmp_path)
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            pictures.decode([whole, tmp_path / name], Format(8))
