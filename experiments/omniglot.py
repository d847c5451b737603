"""One-shot learning of handwritten characters: python -m experiments.omniglot --ways=20"""

import dataclasses

import jax.numpy as jnp

from kernmeta import Episode, Evaluation, Examples, Learner, Trained, datasets
from kernmeta.cli import classifying, running
from kernmeta.cli.experiment import Experiment, Study
from kernmeta.cli.flags import option
from kernmeta.cli.image_settings import ClassSettings
from kernmeta.datasets.omniglot import SPLITS
from kernmeta.tasks.pictures import scaled
from kernmeta.training.evaluation import evaluate_episodes


@dataclasses.dataclass(frozen=True)
class OmniglotSettings(ClassSettings):
    split: str = option(
        "vinyals",
        "Which characters to train on. Only 'background' has none of the alphabets of the 20 "
        "official one-shot runs, so only it is tested on them.",
        choices=SPLITS,
    )
    size: int = option(28, "The side of an image, in pixels.", minimum=8, below=106)


def study(s: OmniglotSettings) -> Study:
    official = s.split == "background" and (s.ways == 20 or not classifying.tied_to_ways(s))
    runs = scaled(datasets.read_omniglot_runs(s.data_dir, s.size)) if official else None
    found = classifying.study(s, datasets.read_omniglot(s.data_dir, s.size, s.split))
    if runs is None:
        return found

    def further(learner: Learner, trained: Trained) -> dict[str, Evaluation]:
        x = classifying.inputs(s, found, runs.reshape(-1, *runs.shape[3:]))
        x, y = x.reshape(20, 2, 20, *x.shape[1:]), jnp.tile(jnp.eye(20), (20, 1, 1))
        scores = evaluate_episodes(
            learner, trained, Episode(Examples(x[:, 0], y), Examples(x[:, 1], y))
        )
        return {**found.further(learner, trained), "official runs": scores}

    return found._replace(further=further)


EXPERIMENT = Experiment(__file__, __doc__, OmniglotSettings, study, classifying.plot, classify=True)

if __name__ == "__main__":
    running.main(EXPERIMENT)
