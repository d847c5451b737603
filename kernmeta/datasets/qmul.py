"""QMUL: faces at known head poses (Gong, McKenna and Collins 1996)."""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from kernmeta.datasets import pictures
from kernmeta.datasets.folders import read_classes
from kernmeta.datasets.pictures import Format
from kernmeta.errors import InputError

PITCHES, YAWS, SIZE = range(60, 121, 10), range(0, 181, 10), 100
TRAIN = (
    *("AdamB", "CarlaB", "ColinP", "DanJ", "DennisP", "DennisPNoGlasses", "DerekC", "GrahamW"),
    *("Jack", "John", "KateS", "KatherineW", "KeithC", "PaulV", "RichardH", "SeanG"),
    *("SeanGNoGlasses", "SimonB", "SueW", "TomK"),
)
# The published protocol trains on these too. None of them appears twice.
VALIDATION = ("HeatherL", "JamieS", "KrystynaN", "YongminY")
TEST = ("AndreeaV", "RichardB", "SarahL", "TasosH", "YogeshR")


class Faces(NamedTuple):
    """Each subject at each pitch and yaw."""

    train: UInt8[np.ndarray, "20 7 19 size size 1"]
    validation: UInt8[np.ndarray, "4 7 19 size size 1"]
    test: UInt8[np.ndarray, "5 7 19 size size 1"]


def read_qmul(data_dir: str | Path | None, size: int = SIZE) -> Faces:
    """Reads `<data_dir>/qmul/<Name>Grey/<Name>_<pitch>_<yaw>.ras`, at any depth beneath `qmul`."""
    folder = Path(data_dir or "DIR").expanduser() / "qmul"
    found = pictures.find(folder) if data_dir and folder.is_dir() else []
    poses = {(path.parent.name, *path.stem.split("_")[-2:]): path for path in found}
    subjects: dict[str, list[Path]] = {}
    for name, pitch, yaw in itertools.product(TRAIN + VALIDATION + TEST, PITCHES, YAWS):
        if (pose := (f"{name}Grey", f"{pitch:03d}", f"{yaw:03d}")) not in poses:
            raise InputError(
                f"{folder}/{name}Grey/{name}_{pitch:03d}_{yaw:03d}.ras is missing. Get the QMUL "
                "Multiview Face Dataset from its authors at Queen Mary University of London, put "
                f"the folders of its Set1_Greyscale in {folder}, and pass "
                f"--data_dir={data_dir or 'DIR'}."
            )
        subjects.setdefault(name, []).append(poses[pose])
    pixels = read_classes(folder.resolve(), subjects, Format(size, 1)).pixels
    faces = pixels.reshape(-1, len(PITCHES), len(YAWS), *pixels.shape[1:])
    return Faces(*np.split(faces, [len(TRAIN), -len(TEST)]))
