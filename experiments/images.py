"""Meta-trains on your own images: python -m experiments.images --dataset=FOLDER

The folder holds <class>/<picture>, or {train,val,test}/<class>/<picture>. In its place you may name
a classification set of tensorflow-datasets, such as cifar100.
"""

import dataclasses
import re
from pathlib import Path

from kernmeta import InputError, datasets
from kernmeta.cli import classifying, running
from kernmeta.cli.experiment import Experiment, Study
from kernmeta.cli.flags import option
from kernmeta.cli.image_settings import ClassSettings


@dataclasses.dataclass(frozen=True)
class FolderSettings(ClassSettings):
    dataset: str = option("", "A folder, or a name in tensorflow-datasets' catalogue.")
    size: int = option(48, "Images are cut to a square of this side.", minimum=1, below=1025)
    channels: int = option(3, "1 for grey, 3 for colour.", choices=(1, 3))
    split_seed: int = option(0, "Fixes which classes are held out.", minimum=0)


def study(s: FolderSettings) -> Study:
    if not s.dataset:
        raise InputError(
            "Give --dataset: a folder of class folders, or a tensorflow-datasets name."
        )
    folder, split = Path(s.dataset).expanduser(), {"ways": s.ways, "seed": s.split_seed}
    named = re.fullmatch(r"[a-z]\w*(/[\w.-]+)?(:[\d.*]+)?", s.dataset) and not folder.is_dir()
    if named or (folder / "dataset_info.json").is_file():
        splits = datasets.read_tfds(s.dataset, s.data_dir, s.size, s.channels, **split)
    else:
        splits = datasets.read_folder(folder, s.size, s.channels, **split)
    return classifying.study(s, splits)


EXPERIMENT = Experiment(__file__, __doc__, FolderSettings, study, classifying.plot, classify=True)

if __name__ == "__main__":
    running.main(EXPERIMENT)
