import json
import warnings

import numpy as np
import pytest

from experiments import compare, images, omniglot, qmul
from kernmeta import InputError, datasets, storage
from kernmeta.cli import classifying, comparing, pretraining, running
from kernmeta.training.evaluation import first_episodes
from tests.helpers import assert_close, write_classes

SMALL = ["--ways=2", "--shots=1", "--queries=2", "--train_queries=2", "--size=8", "--widths=6"]
SMALL += ["--steps=30", "--validate_every=30", "--validation_episodes=50", "--test_episodes=50"]
QUICK = [*SMALL, "--encoder=mlp", "--method=protonet", "--optimizer=sgd", "--shift=0", "--jitter=0"]


def test_a_folder_trains_a_convnet_and_is_tested_with_other_shots(tmp_path, capsys):
    folder = write_classes(tmp_path / "photos", classes=12, prefix="色$")
    flags = [*SMALL, "--method=protonet", "--also_shots=2", f"--dataset={folder}"]
    found = running.run(images.EXPERIMENT, [*flags, f"--output_dir={tmp_path}/out"]).summary
    assert min(found["mean"], found["further"]["2-way 2-shot"]["mean"]) > 0.9
    assert "2-way 2-shot: " in capsys.readouterr().out
    assert (tmp_path / "out/fits.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(
        InputError, match=r"validation split: Class 色\$\d+ has 4 examples.* need 7"
    ):
        running.run(images.EXPERIMENT, [*flags, "--shots=5"])


def test_a_set_of_tensorflow_datasets_trains(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Its own, on import.
        import tensorflow_datasets as tfds
    paths = sorted(write_classes(tmp_path / "photos").glob("*/*"))

    class KernmetaColours(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=sorted({path.parent.name for path in paths}))
            features = tfds.features.FeaturesDict({"image": tfds.features.Image(), "label": label})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, manager):
            return {
                "train": self._generate_examples(paths[::2]),
                "test": self._generate_examples(paths[1::2]),
            }

        def _generate_examples(self, part):
            for path in part:
                yield path.name, {"image": path.read_bytes(), "label": path.parent.name}

    flags = [*QUICK, "--dataset=kernmeta_colours", f"--data_dir={tmp_path}/tfds"]
    assert running.run(images.EXPERIMENT, [*flags, f"--output_dir={tmp_path}/out"]).test.mean > 0.9
    prepared = datasets.read_tfds(str(tmp_path / "tfds/kernmeta_colours/1.0.0"), size=8)
    for ours, theirs in zip(prepared, datasets.read_folder(tmp_path / "photos", 8), strict=True):
        found, expected = (
            {(n, x.tobytes()) for x, n in zip(*p, strict=True)} for p in (ours, theirs)
        )
        assert found == expected
    with pytest.raises(InputError, match="'no_such_set' is neither a folder nor"):
        datasets.read_tfds("no_such_set", tmp_path)


def test_one_pretrained_encoder_serves_frozen_and_fine_tuned_runs(tmp_path, monkeypatch):
    folder = write_classes(tmp_path / "photos")
    flags = [*QUICK, "--pretrain", f"--dataset={folder}"]
    frozen = running.run(images.EXPERIMENT, [*flags, f"--output_dir={tmp_path}/a"])
    assert frozen.summary["pretraining"]["steps"] == 30
    assert not frozen.trained.params["encoder"]
    assert frozen.test.mean > 0.9

    monkeypatch.setattr(pretraining, "embed_rows", pytest.fail)
    more = ["--finetune", "--steps=0", "--pretrain_steps=30", f"--output_dir={tmp_path}/b"]
    tuned = running.run(images.EXPERIMENT, [*flags, *more])
    assert json.dumps(tuned.summary["pretraining"]) == json.dumps(frozen.summary["pretraining"])
    saved, _ = storage.load(tmp_path / "a/encoder.safetensors")
    assert_close(
        tuned.trained.params["encoder"]["layer1"]["weight"], saved["params/layer1/weight"], 0
    )


def test_omniglot_meets_the_official_runs_only_without_their_alphabets(tmp_path, monkeypatch):
    splits = datasets.read_folder(write_classes(tmp_path / "photos"), 8)
    colours = np.random.default_rng(0).integers(256, size=(20, 1, 20, 8, 8, 3), dtype=np.uint8)
    monkeypatch.setattr(datasets, "read_omniglot", lambda *_: splits)
    monkeypatch.setattr(datasets, "read_omniglot_runs", lambda *_: colours.repeat(2, axis=1))
    flags = [*QUICK, "--warp=0", "--also_ways=", "--also_shots=", f"--output_dir={tmp_path}/out"]
    result = running.run(omniglot.EXPERIMENT, [*flags, "--split=background"])
    assert result.summary["further"]["official runs"] == {"mean": 1, "ci95": 0, "episodes": 20}
    assert not omniglot.study(omniglot.EXPERIMENT.parse(flags)).further(None, None)


def test_qmul_learns_the_pitch_and_keeps_the_other_yaws_for_the_test(tmp_path, monkeypatch):
    faces = np.zeros((2, 7, 19, 2, 2, 1), np.uint8)
    faces[..., 0, 0, 0], faces[:, :, 10:, 1, 1] = 40 * np.arange(7)[:, None], 255
    monkeypatch.setattr(datasets, "read_qmul", lambda *_: datasets.Faces(faces, faces, faces))
    flags = ["--method=common_mean", "--out_of_range", "--shift=0", "--jitter=0", "--steps=100"]
    flags += ["--optimizer=adam", "--learning_rate=0.03", "--weight_decay=0"]
    flags += [f"--output_dir={tmp_path}"]
    assert running.run(qmul.EXPERIMENT, flags).test.mean < 0.01
    assert (tmp_path / "fits.png").read_bytes().startswith(b"\x89PNG")
    study = qmul.study(qmul.EXPERIMENT.parse(flags))
    assert [bool(first_episodes(t, 5, 0).query.x[..., 1, 1, 0].any()) for t in study[:3]] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(("preset", "count"), [("table2", 14), ("table3", 21), ("table4", 12)])
def test_the_posters_flag_files_name_its_whole_tables(preset, count):
    chosen, _ = compare.parse([f"--preset={preset}"])
    cells = comparing.cells(chosen.settings.split(";"), chosen.methods, [0], "", [])
    assert (
        len({(c.setting, c.method) for c in cells if c.experiment.published(c.trials[""][0])})
        == count
    )


@pytest.mark.parametrize(
    ("flag", "tied"),
    [("--method=metaprox", False), ("--prior=mixed_prototypes", True), ("--method=anil", True)],
)
def test_methods_that_are_tied_to_their_ways_are_known(flag, tied):
    assert classifying.tied_to_ways(omniglot.EXPERIMENT.parse([flag])) == tied


def test_the_rate_drops_at_its_steps():
    flags = [
        "--schedule=constant",
        "--learning_rate=1",
        "--decay_steps=2,4,5",
        "--decay_factors=0.1,0.5",
    ]
    assert_close(
        omniglot.EXPERIMENT.parse(flags).rate(np.arange(6)), np.array([1, 1, 0.1, 0.1, 0.05, 0.025])
    )
