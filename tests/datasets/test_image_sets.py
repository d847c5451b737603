import io
import itertools
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

from kernmeta import InputError, datasets
from kernmeta.datasets import cache, omniglot, pictures, qmul
from tests.helpers import assert_identical, write_classes


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNMETA_DATA", str(tmp_path / "cache"))


def png(value, size=4):
    Image.fromarray(np.full((size, size), value, np.uint8)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def test_a_folder_is_split_by_class_decoded_once_and_again_when_it_changes(tmp_path, monkeypatch):
    folder = write_classes(tmp_path / "photos", classes=25, each=2)
    first = datasets.read_folder(folder, 8)
    names = [set(part.labels) for part in first]
    assert ([len(part) for part in names], len(set.union(*names))) == ([16, 4, 5], 25)
    path = min((folder / first.test.labels[0]).iterdir())
    assert_identical(first.test.pixels[0], np.asarray(Image.open(path)))
    with monkeypatch.context() as patch:
        patch.setattr(pictures, "decode", pytest.fail)
        assert_identical(datasets.read_folder(folder, 8), first)

    path.write_bytes(png(7))
    assert np.all(datasets.read_folder(folder, 8).test.pixels[0] == 7)
    path.unlink()
    assert len(datasets.read_folder(folder, 8).test.pixels) == 9
    assert len(list(cache.root().glob("arrays/*"))) == 3


def test_an_interrupted_or_damaged_cache_is_not_trusted():
    def chunks():
        yield np.ones((2, 3))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.array("name", 1, 4, chunks)
    assert not list(cache.root().glob("arrays/*"))
    for value in (2, 3):
        found = cache.array("name", 1, 4, lambda value=value: iter([np.full((2, 3), value)] * 2))
        assert found.tolist() == [[value] * 3] * 4
        (path,) = cache.root().glob("arrays/*")
        path.write_bytes(path.read_bytes()[:-8])


def test_bad_folders_are_refused_with_names_and_counts(tmp_path):
    def refused(folder, words, **options):
        with pytest.raises(InputError, match=words):
            datasets.read_folder(tmp_path / folder, 8, **options)

    (tmp_path / "empty").mkdir()
    refused("empty", "empty has no pictures")
    refused("absent", "Cannot open the folder.*absent")
    write_classes(tmp_path / "few", each=1)
    refused("few", "5 classes each, 15 in all, but there are 6", ways=5)
    (tmp_path / "few" / "hollow").mkdir()
    refused("few", "hollow has no pictures")
    write_classes(tmp_path / "split/Train", each=1, prefix="café")
    write_classes(tmp_path / "split/test", each=1, prefix="other")
    refused("split", "has the splits .* but needs train, val and test")
    write_classes(
        tmp_path / "split/val", classes=2, each=1, prefix="cafe\N{COMBINING ACUTE ACCENT}"
    )
    refused("split", r"'café0' is in both train and validation \(2 shared")


def test_both_layouts_of_mini_imagenet_agree(tmp_path):
    with pytest.raises(InputError, match=r"image-net\.org.*\{train,val,test\}/<class>"):
        datasets.read_mini_imagenet(tmp_path)
    listed = tmp_path / "listed/mini_imagenet"
    (listed / "images").mkdir(parents=True)
    for split in ("train", "val", "test"):
        folder = write_classes(tmp_path / "mini_imagenet" / split, 2, 2, prefix=split)
        lines = [
            f"{shutil.copy(p, listed / 'images') and p.name},{p.parent.name}"
            for p in folder.glob("*/*")
        ]
        text = "\r\n".join(["filename,label", *lines, ""])
        (listed / f"{split}.csv").write_text(text, encoding="utf-8-sig")
    assert_identical(*(datasets.read_mini_imagenet(root, 8) for root in (tmp_path, listed.parent)))
    next(listed.glob("images/val*")).unlink()
    with pytest.raises(InputError, match=r"Cannot read .*val\d-\d\.png"):
        datasets.read_mini_imagenet(listed.parent, 8)


def test_qmul_puts_each_pose_in_its_place(tmp_path, monkeypatch):
    monkeypatch.setattr(qmul, "PITCHES", (60, 70))
    monkeypatch.setattr(qmul, "YAWS", (0, 10, 20))
    for name, pitch, yaw in itertools.product(
        qmul.TRAIN + qmul.VALIDATION + qmul.TEST, (60, 70), (0, 10, 20)
    ):
        path = tmp_path / f"qmul/Set1_Greyscale/{name}Grey/{name}_{pitch:03d}_{yaw:03d}.ras"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(pitch + yaw // 10 + 100 * (name in qmul.TEST)))
    faces = datasets.read_qmul(tmp_path)
    assert [len(part) for part in faces] == [20, 4, 5]
    assert faces.test[:, :, :, 0, 0, 0].tolist() == [[[160, 161, 162], [170, 171, 172]]] * 5
    path.unlink()
    with pytest.raises(InputError, match=r"YogeshR_070_020\.ras is missing.*Queen Mary"):
        datasets.read_qmul(tmp_path)


def test_omniglot_from_its_archives_in_both_splits(tmp_path, monkeypatch):
    characters = {
        "images_background": ["Greek/character01", "Hebrew/character01"],
        "images_evaluation": ["Gurmukhi/character41", "Gurmukhi/character42", "ULOG/character01"],
    }
    (folder := tmp_path / "omniglot").mkdir()
    Image.fromarray(np.array([[0, 255], [255, 255]], np.uint8)).save(dot := tmp_path / "dot.png")
    for name, members in characters.items():
        with zipfile.ZipFile(folder / f"{name}.zip", "w") as archive:
            for member, index in itertools.product(members, range(20)):
                archive.write(dot, f"{name}/{member}/{index}.png")
    with pytest.raises(InputError, match="100 drawings of 5 characters"):
        datasets.read_omniglot(tmp_path)
    monkeypatch.setattr(omniglot, "CHARACTERS", 5)
    for split, counts in {"vinyals": [2, 1, 2], "background": [1, 1, 3]}.items():
        found = datasets.read_omniglot(tmp_path, 2, split)
        assert [len(set(part.labels)) / 4 for part in found] == counts
    assert found.train.pixels[::20].reshape(4, 4).argmax(axis=1).tolist() == [0, 2, 3, 1]

    (folder / "images_evaluation.zip").write_text("<html>")
    with pytest.raises(InputError, match=r"Cannot unpack .*images_evaluation\.zip"):
        datasets.read_omniglot(tmp_path)
    assert len(list(cache.root().glob("unpacked/*"))) == 2


def test_the_official_runs_pair_each_query_with_its_class(tmp_path):
    (folder := tmp_path / omniglot.RUNS.folder).mkdir(parents=True)
    with zipfile.ZipFile(folder / "all_runs.zip", "w") as archive:
        for run in (f"run{number:02d}" for number in range(1, 21)):
            pairs = [
                (f"{run}/test/item{i}.png", f"{run}/training/class{7 * i % 20}.png")
                for i in range(20)
            ]
            archive.writestr(f"{run}/class_labels.txt", "".join(f"{a} {b}\n" for a, b in pairs))
            for value, (query, example) in enumerate(pairs):
                archive.writestr(example, png(255 - value))
                archive.writestr(query, png(155 - value))
    runs = datasets.read_omniglot_runs(tmp_path, 2)[..., 0, 0, 0]
    assert runs.tolist() == [[list(range(20)), list(range(100, 120))]] * 20
