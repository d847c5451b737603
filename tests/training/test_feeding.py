import jax
import numpy as np
import optax
import pytest

from kernmeta import Tasks, Trained, encoders, evaluate, methods, tasks
from kernmeta.learners.base import stages
from kernmeta.training import Plan, Run, devices, train_many
from kernmeta.training.evaluation import evaluate_episodes, first_episodes
from tests.helpers import KEY, assert_close

PIXELS = np.random.default_rng(0).integers(256, size=(300, 4, 4, 1), dtype=np.uint8)
LABELS, SIZES = np.arange(300) // 5, {"ways": 3, "shots": 1, "queries": 4}
ENCODER = encoders.mlp((4,))


def test_a_streamed_set_trains_as_one_on_the_device_does_and_stays_on_the_host(monkeypatch):
    drawn = tasks.images(PIXELS, LABELS, **SIZES, augmentation=tasks.Augmentation(flip=True))
    pair, largest = (methods.protonet(ENCODER), optax.sgd(0.01)), []

    def results():
        runs = [Run(drawn, drawn, seed) for seed in (0, 1)]
        found = train_many(
            lambda: pair, runs, Plan(7, 2, validate_every=3, validation_episodes=9), watch
        )
        return [(t.params, [r["validation"] for r in t.history.records]) for t in found]

    def watch(histories):
        largest.append(any(a.shape == PIXELS.shape for a in jax.live_arrays()))

    with monkeypatch.context() as patch:
        patch.setattr(devices, "room", lambda: 100)
        streamed = results()
    assert not any(largest)
    assert_close(streamed, results(), 1e-6)
    assert largest[-1]


@pytest.mark.parametrize(("name", "episodes"), [("protonet", 5), ("anil", 100)])
def test_embedding_each_image_once_changes_no_score(name, episodes):
    learner, drawn = (
        methods.METHODS[name](ENCODER, classify=True),
        tasks.images(PIXELS, LABELS, **SIZES),
    )
    shown = first_episodes(drawn, 5, 0)
    trained = Trained(*jax.jit(learner.init)(KEY, jax.tree.map(lambda a: a[0], shown)))
    opaque = Tasks(drawn.data, lambda data, key: drawn.sample(data, key))
    found, expected = (evaluate(learner, trained, t, episodes=episodes) for t in (drawn, opaque))
    assert_close(found.scores, expected.scores)
    assert_close(evaluate_episodes(learner, trained, shown).scores, expected.scores[:5])


def test_a_learner_that_adapts_its_encoder_or_was_altered_has_no_stages():
    learner = methods.metaprox(ENCODER)
    assert stages(learner)
    assert not stages(learner._replace(predict=lambda *arguments: None))
    assert not stages(methods.maml(ENCODER))
