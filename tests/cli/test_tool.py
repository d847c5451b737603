"""The `kernmeta` command, called in this process."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from kernmeta import InputError, KernmetaError, errors, load
from kernmeta.cli.tool import main
from tests import tiny_models
from tests.helpers import ROOT
from tests.shops import NOISE, STEPS, shops

SAVED = ROOT / "tests" / "models" / "format-1"
ROLES = ["--group=shop", "--target", "sales", f"--steps={STEPS}"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAVED / "shops.safetensors", tmp_path)
    shops().to_csv("history.csv", index=False)
    new = shops(6, 5, seed=3).sample(frac=1, random_state=0).reset_index(drop=True)
    new = new.assign(sales=new["sales"].where(new["day"] < "2024-03-08"), note="+49 or -1")
    new.to_csv("new.csv", index=False, float_format="%.3f")
    return tmp_path


def text_of(source, **options):
    return pd.read_csv(source, dtype=str, keep_default_na=False, **options)


def predicted(capsys, name="new.csv", **options):
    main(["predict", name, "--model=shops.safetensors"])
    return text_of(io.StringIO(capsys.readouterr().out), **options)


def test_fit_then_predict_keeps_the_cells_and_answers_the_blanks(capsys):
    shops().assign(cents=lambda f: 100 * f["sales"]).to_csv("history.csv")
    fit = ["fit", "history.csv", *ROLES, "--model=shops.safetensors"]
    with pytest.raises(InputError, match="'cents' merely copies"):
        main(fit)
    main([*fit, "--drop=Cents"])
    assert "in order of day" in capsys.readouterr().err
    given, found = text_of("new.csv"), predicted(capsys)
    guarded = given.replace({"=1+1": "'=1+1", "+49 or -1": "'+49 or -1"})
    pd.testing.assert_frame_equal(found[given.columns], guarded)
    assert found.columns[-3:].tolist() == ["prediction", "lower", "upper"]
    asked = given["sales"] == ""
    assert (asked == (found["prediction"] != "")).all()
    value, low, high = found[asked].iloc[:, -3:].astype(float).to_numpy().T
    truth = shops(6, 5, seed=3).sample(frac=1, random_state=0)["sales"].to_numpy()[asked]
    assert ((low < value) & (value < high)).all() and np.abs(value - truth).mean() < 2 * NOISE


def test_a_european_file_gets_the_same_answers_in_its_own_style(capsys):
    frame = text_of("new.csv").replace(r"(\d)\.(\d\d)0", r"\1,\2", regex=True)
    frame["day"] = pd.to_datetime(frame["day"]).dt.strftime("%d.%m.%Y")
    frame.iloc[:, ::-1].rename(columns=str.upper).to_csv("neu.csv", sep=";", index=False)
    found = predicted(capsys, "neu.csv", sep=";")["upper"]
    assert found.tolist() == predicted(capsys)["upper"].str.replace(".", ",").tolist()


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "tsv"])
def test_each_format_is_written_and_read_again(suffix, capsys):
    expected = predicted(capsys)
    main(["predict", "new.csv", "--model=shops.safetensors", f"--output=out.{suffix}"])
    again = predicted(capsys, f"out.{suffix}")
    assert again["shop"].tolist() == expected["shop"].tolist()  # A formula would come back as 0.
    for name in ("prediction", "new_prediction"):
        assert again[name].tolist() == expected["prediction"].tolist()


def test_evaluate_holds_out_groups_in_order_of_time(capsys, folder, monkeypatch):
    monkeypatch.setattr("kernmeta.models.assessment.FOLDS", 2)
    main(["evaluate", "history.csv", *ROLES, "--shots=0,3,50", "--output_dir=out"])
    said = capsys.readouterr().out
    assert "first rows by day" in said and "does not clearly beat the mixed model." in said
    scores = pd.read_csv("out/scores.csv", index_col="shots")
    assert scores["groups"].to_dict() == {0: 24, 3: 24}
    rows = shops().groupby("shop")["sales"]
    errors = rows.apply(lambda y: np.mean((y[3:] - y[:3].mean()) ** 2))
    assert scores["group mean"][3] == pytest.approx(errors.mean() ** 0.5, rel=1e-4)
    assert scores["kernmeta"][3] < 0.5 * scores["group mean"][3] and 0.8 < scores["hits"][3] < 0.98
    assert (folder / "out" / "report.png").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict new.csv --model=shops.safetensors --output=./new.csv", "overwrite an input"),
        ("predict new.csv --model=shops.safetensors --output=link.csv", "overwrite an input"),
        ("predict new.csv --model=shops.safetensors --output=shops.safetensors", "overwrite"),
        ("fit history.csv --group=shop --target=sales --model=history.csv", "overwrite an input"),
        ("fit history.csv --group=shop --target=sales --model=new.csv", "end in .safetensors"),
        ("classify history.csv new.csv --output=new.csv", "overwrite an input"),
        ("predict history.csv --model=shops.safetensors", "Leave it blank"),
        ("predict new.csv --model=history.csv", "damaged"),
        ("predict absent.csv --model=shops.safetensors", "Cannot read absent.csv"),
        ("evaluate history.csv --group=shop", "Give --target"),
        ("evaluate history.csv --group=shop --target=sales --drop=cost", "no column 'cost'"),
        ("evaluate history.csv --group=promo --target=sales", "Too few groups"),
        ("classify history.csv", "Expected 2 inputs"),
        ("train history.csv", "Choose from: fit, predict"),
    ],
)
def test_mistakes_are_named_and_harm_no_file(line, message, folder):
    (folder / "link.csv").symlink_to("new.csv")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match=message):
        main(line.split())
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_help_and_a_missing_extra(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["evaluate", "--help"])
    assert "--shots=0,1,2,3,5,10,20" in capsys.readouterr().out
    with pytest.raises(KernmetaError, match=r'needs not_there.*pip install "\.\[tables\]"'):
        errors.require("not_there", "tables")


def test_photos_of_any_size_and_mode_get_their_folders_names(folder, capsys):
    tiny_models.dinov2(folder)
    for place, shade in [("known/007", 10), ("known/=light", 245), ("unsorted", 20)]:
        (folder / place).mkdir(parents=True)
        (folder / place / "notes.txt").write_text("Not a picture.")
        for size, mode in [(9, "L"), (30, "RGBA"), (17, "RGB")]:
            Image.new("L", (size, 20), shade + size // 4).convert(mode).save(f"{place}/{size}.png")
    Image.new("RGB", (8, 8), "white").save("unsorted/z.jpg")
    main(["classify", "known", "unsorted", "--output=unsorted/labels.csv"])
    found = text_of("unsorted/labels.csv")
    assert found["label"].tolist() == ["007"] * 3 + ["'=light"]
    assert (found["confidence"].astype(float) > 0.6).all()
    main(["classify", "known", "unsorted/z.jpg"])
    assert "unsorted/z.jpg,'=light," in capsys.readouterr().out


def test_texts_are_labelled_beside_their_other_cells(folder, capsys):
    tiny_models.minilm(folder)
    (folder / "known.csv").write_text("Message;Intent\naaaa aa;NA\naaa;NA\nzz zzz;z\nzzzz;z\n")
    (folder / "inbox.csv").write_text("id,message\n01,zzz z\n02,\n03,aa aaaa\n")
    main(["classify", "known.csv", "inbox.csv", "--text=message", "--target=intent"])
    found = text_of(io.StringIO(capsys.readouterr().out))
    assert found[["id", "label"]].to_numpy().tolist() == [["01", "z"], ["02", ""], ["03", "NA"]]


def test_a_head_learns_from_other_classes_which_features_matter(capsys):
    rng = np.random.default_rng(0)

    def write(name, centres, count):
        labels = np.repeat(np.arange(len(centres)), count)
        signal = centres[labels] + 0.1 * rng.normal(size=(len(labels), 4))
        np.savez(name, features=np.c_[signal, rng.normal(size=(len(labels), 12))], labels=labels)
        return labels

    write("others.npz", rng.normal(size=(40, 4)), 8)
    write("known.npz", centres := 0.7 * np.array([[1, 1, 1, 1], [-1, -1, 1, 1]]), 2)
    truth = write("items.npz", centres, 60)
    main(["fit", "others.npz", "--model=head.safetensors", "--steps=100"])
    accuracy = []
    for head in ([], ["--model=head.safetensors"]):
        main(["classify", "known.npz", "items.npz", *head])
        accuracy.append(
            (pd.read_csv(io.StringIO(capsys.readouterr().out))["label"] == truth).mean()
        )
    assert accuracy[1] > accuracy[0] + 0.05
    with pytest.raises(InputError, match="no examples yet"):
        load("head.safetensors").predict(np.ones((1, 16)))
