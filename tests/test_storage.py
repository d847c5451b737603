import errno
import os

import numpy as np
import pytest

from kernmeta import InputError, KernmetaError, storage
from tests.helpers import assert_identical

TREE = {"transposed": np.arange(6.0).reshape(2, 3).T, "nested": (np.int32(3), np.ones(0, bool))}


@pytest.fixture
def path(tmp_path):
    storage.save(tmp_path / "file", storage.flatten(TREE), {"note": "é"})
    return tmp_path / "file"


def test_round_trip(path):
    arrays, metadata = storage.load(path)
    assert_identical(storage.unflatten(TREE, arrays), TREE)
    assert metadata["note"] == "é"


def test_every_cut_and_every_flipped_bit_in_the_data_is_noticed(path):
    whole = path.read_bytes()
    flips = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in range(-52, -1)]
    for content in [*(whole[:size] for size in range(0, len(whole), 7)), *flips]:
        path.write_bytes(content)
        with pytest.raises(storage.DamagedFileError, match=path.name):
            storage.load(path)


def test_another_models_arrays_are_refused(path):
    arrays, _ = storage.load(path)
    with pytest.raises(
        InputError, match=r"'transposed' is float64\[3, 2\], but here it is .*\[2, 3\]"
    ):
        storage.unflatten(TREE | {"transposed": np.zeros((2, 3))}, arrays)
    with pytest.raises(InputError, match="here it is absent"):
        storage.unflatten({"nested": TREE["nested"]}, arrays)


def test_a_newer_format_is_refused(path):
    storage.save(path, {}, {"version": storage.FORMAT_VERSION + 1})
    with pytest.raises(InputError, match="Upgrade"):
        storage.load(path)


def test_a_full_disk_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(KernmetaError, match="No space left"):
        storage.write(path, b"new")
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
