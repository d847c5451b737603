"""5-way classification of photos: python -m experiments.mini_imagenet --data_dir=DIR --shots=1"""

from kernmeta import datasets
from kernmeta.cli import classifying, running
from kernmeta.cli.experiment import Experiment, Study
from kernmeta.cli.image_settings import ClassSettings
from kernmeta.reports import poster


def study(s: ClassSettings) -> Study:
    return classifying.study(s, datasets.read_mini_imagenet(s.data_dir))


def published(s: ClassSettings) -> float | None:
    kernel = f" {s.method_options()['kernel']}" if s.method == "metaoptnet_svm" else ""
    return poster.mini_imagenet(s.encoder, s.method + kernel, s.shots) if s.ways == 5 else None


EXPERIMENT = Experiment(
    __file__, __doc__, ClassSettings, study, classifying.plot, published, classify=True
)

if __name__ == "__main__":
    running.main(EXPERIMENT)
