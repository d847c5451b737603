"""Predicts a new person's head pitch from 10 photos: python -m experiments.qmul --data_dir=DIR"""

import dataclasses
import functools
from typing import TYPE_CHECKING

import numpy as np

from kernmeta import datasets, tasks
from kernmeta.cli import running
from kernmeta.cli.experiment import Experiment, Models, Study
from kernmeta.cli.flags import option
from kernmeta.cli.image_settings import ImageSettings
from kernmeta.reports import poster
from kernmeta.training.evaluation import first_episodes, predictions

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True)
class QmulSettings(ImageSettings):
    out_of_range: bool = option(False, "Train on yaws up to 90 degrees, and test on all to 180.")
    hold_out: bool = option(True, "Keep 4 of the 24 training subjects for validation.")
    size: int = option(100, "The side of an image, in pixels.", minimum=8, below=101)
    channels: int = option(1, "Copies of the grey image that the encoder gets.", choices=(1, 3))


def study(s: QmulSettings) -> Study:
    faces = datasets.read_qmul(s.data_dir, s.size)
    train, validation, test = (x.repeat(s.channels, -1) for x in faces)
    queries = s.queries or max(19 - s.shots, 1)
    episodes = functools.partial(tasks.head_poses, shots=s.shots, queries=queries)
    if not s.hold_out:
        train = np.concatenate([train, validation])
    return Study(
        episodes(
            train,
            shots=s.train_shots or s.shots,
            queries=s.train_queries or queries,
            one_side=s.out_of_range,
            augmentation=s.augmentation(),
        ),
        # Validation selects the model, so it too must not see the other yaws.
        episodes(validation, one_side=s.out_of_range),
        episodes(test),
        note="" if s.hold_out else "Validation is on subjects that training has seen.",
    )


def plot(s: QmulSettings, study: Study, models: Models) -> "Figure":
    from kernmeta.reports import galleries

    shown = first_episodes(study.test, 1, s.seed)
    answers = {name: predictions(*model, shown).scores[0, :, 0] for name, model in models.items()}
    targets = np.concatenate([shown.support.y[0, :, 0], shown.query.y[0, :, 0]])
    return galleries.values(shown.support.x[0], shown.query.x[0], targets, answers)


EXPERIMENT = Experiment(
    __file__,
    __doc__,
    QmulSettings,
    study,
    plot,
    published=lambda s: poster.table2(s.method, s.out_of_range) if s.shots == 10 else None,
)

if __name__ == "__main__":
    running.main(EXPERIMENT)
