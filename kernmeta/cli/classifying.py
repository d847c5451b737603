"""The study that every experiment on classes of images makes of its three splits."""

import itertools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from kernmeta import encoders, tasks
from kernmeta.cli.experiment import Models, Study
from kernmeta.cli.image_settings import ClassSettings
from kernmeta.cli.pretraining import pretrain
from kernmeta.datasets import Splits
from kernmeta.episodes import Episode, Examples, Tasks
from kernmeta.errors import InputError
from kernmeta.learners import Learner, methods
from kernmeta.training import Evaluation, Trained, evaluate
from kernmeta.training.embedding import embed_rows, with_table
from kernmeta.training.evaluation import embedded, first_episodes, predictions
from kernmeta.training.streams import Stream

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_ROWS = 5000  # Of an episode. Memory grows as their square.


def tied_to_ways(s: ClassSettings) -> bool:
    """Whether the method's parameters depend on the number of classes."""

    def shapes(ways: int) -> list:
        rows = Examples(jnp.eye(4, 1), jnp.eye(4, ways))
        learner = s.learner(True, encoders.identity())
        found = jax.eval_shape(lambda: learner.init(jax.random.key(0), Episode(rows, rows)))
        return [x.shape for x in jax.tree.leaves(found)]

    return shapes(2) != shapes(3)


def _episodes(
    splits: Splits, split: str, ways: int, shots: int, queries: int, **rest: Any
) -> Tasks:
    if ways * (shots + queries) > _MAX_ROWS:
        raise InputError(
            f"{ways} ways, {shots} shots and {queries} queries make more than {_MAX_ROWS:,} images "
            "an episode. Ask for fewer."
        )
    try:
        pixels, labels = getattr(splits, split)
        return tasks.images(pixels, labels, ways=ways, shots=shots, queries=queries, **rest)
    except InputError as error:
        raise InputError(f"In the {split} split: {error}") from None


def study(s: ClassSettings, splits: Splits) -> Study:
    """Everything is checked before any training, pre-training included."""
    if s.finetune and not s.pretrain:
        raise InputError("--finetune needs --pretrain.")
    free, queries = not tied_to_ways(s), s.queries or 15
    most = min(s.train_ways, len(np.unique(splits.train.labels))) if free else 0
    sizes = most or s.ways, s.train_shots or s.shots, s.train_queries or queries
    train = _episodes(splits, "train", *sizes, augmentation=s.augmentation(), smoothing=s.smoothing)
    validation = _episodes(splits, "validation", s.ways, s.shots, queries)
    grid = itertools.product([s.ways, *s.also_ways * free], [s.shots, *s.also_shots])
    tests = {
        f"{ways}-way {shots}-shot": _episodes(splits, "test", ways, shots, queries)
        for ways, shots in grid
    }
    shown = next(iter(tests.values())), np.unique(splits.test.labels)

    first = pretrain(s, splits) if s.pretrain else None
    encoder, note = first and first.encoder, ""
    if first and not s.finetune:
        train = with_table(train, first.features("train"))
        validation = with_table(validation, first.features("validation"))
        tests = {name: with_table(test, first.features("test")) for name, test in tests.items()}
        encoder, note = encoders.identity(), "The encoder is pre-trained, and frozen."
    if s.method_options()["transductive"]:
        note = f"Transductive: a query's scores depend on the other queries. {note}"
    test = tests.pop(next(iter(tests)))

    def further(learner: Learner, trained: Trained) -> dict[str, Evaluation]:
        if not tests:
            return {}
        head, quick = embedded(
            learner, trained, list(tests.values()), s.test_episodes, Stream.TEST.origin(s.seed)
        )
        scores = (evaluate(head, trained, t, episodes=s.test_episodes, seed=s.seed) for t in quick)
        return dict(zip(tests, scores, strict=True))

    return Study(
        train, validation, test, {}, note.strip(), encoder, first and first.trained, further, shown
    )


def inputs(s: ClassSettings, study: Study, x: Float[Array, "n h w c"]) -> Float[Array, "n ..."]:
    """Other images as the study's learner takes them: embedded, if its encoder is frozen."""
    if study.pretrained is None or s.finetune:
        return x
    params, state, _ = study.pretrained
    model = Trained({"encoder": params}, state["encoder"])
    z = embed_rows(methods.pretraining(s.network()), model, np.asarray(x))
    return jnp.asarray(z - state["centre"])


def plot(s: ClassSettings, study: Study, models: Models) -> "Figure":
    """The first test episode, with each model's answers."""
    from kernmeta.reports import galleries

    episode, pictures = (first_episodes(t, 1, s.seed) for t in (study.test, study.extra[0]))
    answers = {name: predictions(*m, episode).scores[0].argmax(1) for name, m in models.items()}
    support, query, classes = jax.tree.map(lambda a: a[0], pictures)
    return galleries.classes(support.x, query.x, study.extra[1][classes.argmax(1)], answers)
