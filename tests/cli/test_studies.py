"""Each study runs from its flags to its files, at a small size. Its parts meet their oracles."""

import itertools

import numpy as np
import pytest
from PIL import Image
from sklearn import datasets, metrics

from experiments import (
    acceleration,
    ckn_dna,
    ckn_images,
    ckn_stability,
    isoforms,
    lasso_path,
    retrieval,
    super_resolution,
    v4,
)
from experiments.parts import reads, resampling, splicing
from kernmeta import InputError


def run(module, folder, *flags):
    found = module.STUDY.run([f"--output_dir={folder}/out", *flags])
    assert {"method", "metric", "mean", "ci95", "episodes", "steps", "seed"} < set(found)
    assert found["train_seconds"] > 0 and (folder / "out/run.flags").exists()
    return found


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root, digits = tmp_path_factory.mktemp("data"), datasets.load_digits()
    (root / "mnist").mkdir()
    for part, rows in [("train", slice(400)), ("t10k", slice(400, 500))]:
        for name, array in [("images-idx3", 15 * digits.images), ("labels-idx1", digits.target)]:
            header = np.array([0x800 + array.ndim, *array[rows].shape], ">u4").tobytes()
            (root / f"mnist/{part}-{name}-ubyte").write_bytes(
                header + np.uint8(array[rows]).tobytes()
            )
    photo = datasets.load_sample_images().images[0]
    for index, name in enumerate(["T91"] * 4 + ["Set5", "Set14"]):
        (folder := root / "super_resolution" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo[130:260, 40 * index : 40 * index + 130]).save(folder / f"{index}.bmp")
    return f"--data_dir={root}"


def test_acceleration_and_the_lasso_path(data, tmp_path):
    found = run(
        acceleration,
        tmp_path,
        data,
        "--datasets=mnist",
        "--problems=logistic",
        "--solvers=ista,quickening-ista",
    )
    assert found["wins"]["quickening-ista beats ista"] == 1
    with pytest.raises(InputError, match="other flags"):
        run(lasso_path, tmp_path)
    assert run(lasso_path, tmp_path / "path", "--columns=4", "--tols=0.1")["segments"] == [
        2,
        5,
        14,
        41,
    ]


@pytest.mark.parametrize("seed", range(10))
def test_a_read_slides_along_a_path_of_the_bin_graph(seed):
    rng = np.random.default_rng(seed)
    gene, isoform = splicing.Gene(rng.integers(1, 9, 8).tolist(), 5), (0, 1, 3, 4, 6, 7)
    owner = np.repeat(isoform, [gene.lengths[exon] for exon in isoform]).tolist()
    covered = [tuple(sorted(set(owner[i : i + 5]))) for i in range(len(owner) - 4)]
    bins = list(dict.fromkeys(covered))
    assert {b: gene.starts(b) for b in gene.of(isoform)} == {b: covered.count(b) for b in bins}
    assert sorted(gene.arcs(bins)) == list(itertools.pairwise(range(len(bins))))


def test_isoforms_are_recovered_where_the_reads_can_tell(tmp_path):
    gene = splicing.Gene([200] * 7, 50)
    skips = [tuple(e for e in range(7) if e not in out) for out in [(), (1,), (5,)]]
    assert reads.identifiable(gene, skips[:2]) and not reads.identifiable(gene, skips)
    (row,) = run(isoforms, tmp_path, "--genes=6", "--depths=", "--read_lengths=")["rows"]
    assert row["identifiable"] and row["recall on those"] == 1


def test_isoforms_from_a_users_tables(tmp_path):
    exons, counts = tmp_path / "exons.csv", tmp_path / "counts.csv"
    exons.write_text("gene,exon,length\n=g,a,200\n=g,b,99\n=g,c,200\nsilent,a,300\n")
    flags = f"--exons={exons}", f"--counts={counts}"
    for row, message in [
        ("=g,a+x,1", "no exon 'x'"),
        ("=g,a,-1", "cannot be negative"),
        ("=g,b,1", "No read"),
    ]:
        counts.write_text(f"gene,exons,count\n{row}\n")
        with pytest.raises(InputError, match=message):
            run(isoforms, tmp_path, *flags)
    counts.write_text("gene,exons,count\n=g,a,404\n=g,c,404\n=g,a+b,297\n=g,b+c,297\n=g,a+c,99\n")
    run(isoforms, tmp_path, *flags)
    rows = [line.split(",") for line in (tmp_path / "out/isoforms.csv").read_text().split()[1:]]
    assert [(g, e, round(float(share), 3)) for g, e, share, _ in rows] == [
        ("'=g", "a+b+c", 0.75),
        ("'=g", "a+c", 0.25),
    ]


def test_v4_beats_pixels(tmp_path):
    found = run(
        v4, tmp_path, "--images=250", "--neurons=8", "--atoms=16", "--steps=20", "--shots=4"
    )
    assert found["correlations"]["sparse codes minus pixels"] > 0.1


def test_ckn_images(data, tmp_path):
    flags = (
        "--filters=8,16",
        "--pools=1,4",
        "--labels=",
        "--patches=2000",
        "--steps=3",
        "--batch_size=8",
    )
    assert run(ckn_images, tmp_path, data, *flags)["mean"] > 0.8


def test_ckn_dna_finds_a_planted_motif(tmp_path):
    rng = np.random.default_rng(0)
    parts = ["".join(rng.choice(list("acgt"), rng.integers(9, 12))) for _ in range(300)]
    middles = ["TATAAGGC" if i % 2 else parts[i - 1][:8] for i in range(150)]
    records = [f">{i} c{i % 2}\n{parts[i]}{m}\n{parts[-i]}\n" for i, m in enumerate(middles)]
    (tmp_path / "own.fa").write_text("".join(records))
    flags = "--methods=ckn,spectrum", "--sizes=", "--filters=64", "--length=6", "--sigmas=0.4"
    (row,) = run(ckn_dna, tmp_path, f"--fasta={tmp_path}/own.fa", *flags)["rows"]
    assert min(row["ckn"], row["spectrum"]) > 0.85
    assert (tmp_path / "out/motifs_yours_ckn.png").exists()


def test_ckn_stability(tmp_path):
    found = run(
        ckn_stability, tmp_path, "--images=2", "--side=12", "--pools=1,3", "--sizes=3", "--steps=20"
    )
    assert found["translation"]["pooling 3"][-1] < found["translation"]["pooling 1"][-1]
    assert (np.diff(found["deformation"]["pooling 3"]) > 0).all()
    assert found["rotation"]["4 rotations"][-1] < 1e-4 < found["rotation"]["1 rotations"][-1]
    assert np.less(found["norm"]["lower bound"], found["norm"]["upper bound"]).all()
    assert found["recovery"]["pooling 1"] < 0.5


def test_super_resolution_beats_bicubic_and_enlarges_a_picture_again(data, tmp_path):
    image = np.random.default_rng(0).random((30, 30)).astype(np.float32)
    for side in (10, 60):  # Pillow's kernel is Matlab's, but for the borders.
        expected = np.asarray(Image.fromarray(image).resize((side, side), Image.Resampling.BICUBIC))
        np.testing.assert_allclose(
            resampling.bicubic(image, side / 30)[4:-4, 4:-4], expected[4:-4, 4:-4], atol=1e-5
        )
    Image.new("RGB", (130, 7), (200, 90, 30)).save(own := tmp_path / "own.png")
    flags = (
        "--scales=2",
        "--methods=ckn",
        "--filters=8",
        "--layers=1",
        "--steps=150",
        "--crops=100",
        "--learning_rate=0.03",
    )
    scores = run(super_resolution, tmp_path, data, *flags)["psnr"]["Set5 x2"]
    assert scores["ckn"] > scores["bicubic"] + 0.2
    run(
        super_resolution,
        tmp_path / "again",
        f"--model={tmp_path}/out/ckn_x2.safetensors",
        f"--picture={own}",
    )
    with Image.open(tmp_path / "again/out/enlarged_x2.png") as large:
        assert large.size == (260, 14) and abs(np.int32(large) - [200, 90, 30]).max() <= 3


def test_retrieval(data, tmp_path):
    z, owner = np.random.default_rng(0).normal(size=(12, 3)), np.arange(12) % 3
    expected = metrics.average_precision_score(owner[1:] == 0, z[1:] @ z[0])
    assert retrieval.average_precisions(z, owner)[0] == pytest.approx(expected)
    flags = "--copies=3", "--side=64", "--filters=8", "--centres=8", "--dimensions=32"
    assert run(retrieval, tmp_path, data, *flags)["episodes"] == 12
