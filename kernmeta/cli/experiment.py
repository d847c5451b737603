"""What an experiment declares, and how its flags are layered."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from kernmeta import storage
from kernmeta.cli import command
from kernmeta.cli.settings import Settings
from kernmeta.encoders import Encoder
from kernmeta.episodes import Tasks
from kernmeta.learners import Learner
from kernmeta.training import Evaluation, Run, Trained

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Models = Mapping[str, tuple[Learner, Trained]]

# Runs that differ only in these flags, or in their seeds, can share one compiled program.
TRACED = ("learning_rate", "strength", "inner_rate")

_FILES = """
Flags are read in this order, and the last one wins: the experiment's defaults, the method's
defaults, --preset=NAME (such as paper), each --flagfile=PATH, and those that you type.
"""


class Study(NamedTuple):
    """An experiment's tasks for one setting of its flags.

    Attributes:
        train: What to meta-train on.
        validation: What selects the model.
        test: What is reported.
        references: Learners without parameters, to be scored on the same test episodes.
        note: What a reader of the result must know.
        encoder: What to use in place of the encoder that the flags describe.
        pretrained: The model that this encoder, or the tasks' features, came from.
        further: `further(learner, trained)` gives other tests of the trained model, by name.
        extra: Whatever the experiment's plot needs.
    """

    train: Tasks
    validation: Tasks
    test: Tasks
    references: Mapping[str, Learner] = {}
    note: str = ""
    encoder: Encoder | None = None
    pretrained: Trained | None = None
    further: Callable[[Learner, Trained], Mapping[str, Evaluation]] = lambda learner, trained: {}
    extra: PyTree = None


@dataclasses.dataclass(frozen=True)
class Experiment:
    """What is particular to one study.

    Attributes:
        path: The experiment's module. Its flag files are in `flags/<name>/` beside it:
            `default.flags`, `methods/<method>.flags`,
            `<preset>.flags` and `<preset>/<method>.flags`.
        description: The text of `--help`.
        settings: Its flags.
        study: Makes the tasks.
        plot: `plot(settings, study, models)` draws what each model predicts on a few test tasks.
        published: The published figure for these settings, if there is one.
        classify: Whether the targets are classes.
    """

    path: str
    description: str
    settings: type[Settings]
    study: Callable[[Any], Study]
    plot: Callable[[Any, Study, Models], "Figure"] | None = None
    published: Callable[[Any], float | None] = lambda settings: None
    classify: bool = False

    @property
    def name(self) -> str:
        return Path(self.path).stem

    def parse(self, arguments: Sequence[str]) -> Settings:
        """The settings that a command line stands for."""
        folder = Path(self.path).parent / "flags" / self.name
        files, rest = command.presets(folder, arguments)
        base = list(folder.glob("default.flags"))
        files = [path for path in files if path not in base]
        text = self.description + _FILES

        # The method's own defaults lie beneath the flags that name the method, hence two passes.
        quiet = [argument for argument in rest if argument not in command.HELP]
        method = command.parse(self.settings, text, quiet, *base, *files).method

        def own(folder: Path) -> list[Path]:
            return [path for path in folder.glob("*.flags") if path.stem == method]

        files = [path for preset in files for path in (preset, *own(preset.with_suffix("")))]
        return command.parse(self.settings, text, rest, *base, *own(folder / "methods"), *files)


def _identity(experiment: Experiment, settings: Settings) -> dict[str, Any]:
    return {"experiment": experiment.name, "source": settings.source(), **settings.described()}


@dataclasses.dataclass(frozen=True)
class Job:
    """One run of an experiment."""

    experiment: Experiment
    settings: Settings
    study: Study
    directory: Path

    @classmethod
    def of(cls, experiment: Experiment, settings: Settings, root: Path = Path("runs")) -> "Job":
        """Unless `--output_dir` is given, any two different runs get different folders."""
        settings.learner(experiment.classify)  # Refuses an unsuitable method before any work.
        digest = hashlib.sha256(json.dumps(_identity(experiment, settings)).encode()).hexdigest()[
            :10
        ]
        method = settings.method.rpartition(":")[2]
        name = f"{method}-{settings.shots}shot-seed{settings.seed}-{digest}"
        directory = Path(settings.output_dir or root / experiment.name / name).expanduser()
        return cls(experiment, settings, experiment.study(settings), directory)

    @functools.cached_property
    def learner(self) -> Learner:
        return self.settings.learner(self.experiment.classify, self.study.encoder)

    @functools.cached_property
    def checksum(self) -> str:
        """Of all the tasks' data."""
        return storage.checksum(storage.flatten([tasks.data for tasks in self.study[:3]]))

    def blank(self) -> Trained:
        """A model of the right shapes, full of zeros."""
        shapes = jax.eval_shape(
            lambda e: self.learner.init(jax.random.key(0), e), self.study.train.shapes()
        )
        return Trained(*jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes))

    def identity(self) -> dict[str, Any]:
        """Everything but the data that tells this run from another."""
        return _identity(self.experiment, self.settings)

    def run(self) -> Run:
        identity = self.identity()
        values = {name: identity[name] for name in TRACED if identity[name] is not None}
        if self.settings.extensible():
            del identity["steps"]
        study, seed = self.study, self.settings.seed
        return Run(study.train, study.validation, seed, self.directory, identity, values)
