"""Trains an encoder as a plain classifier, once for all the runs that build on it."""

import functools
import hashlib
import json
from collections.abc import Callable
from typing import NamedTuple

import filelock
import jax
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from kernmeta import storage, tasks
from kernmeta.cli.image_settings import ClassSettings
from kernmeta.datasets import Images, Splits, cache
from kernmeta.encoders import Encoder, starting_from
from kernmeta.learners import methods
from kernmeta.tasks.pictures import scaled
from kernmeta.training import Trained, train
from kernmeta.training.embedding import embed_rows

# The flags that the encoder depends on.
_FLAGS = ["encoder", "widths", "average", "dtype", "activation", "activate_output"]
_FLAGS += ["shift", "flip", "jitter", "warp", "pretrain_rate", "pretrain_crop", "pretrain_seed"]
_IMAGES, _WAYS = 128, 32


class Pretrained(NamedTuple):
    """An encoder whose training embeddings have mean 0, and each split's embeddings on request."""

    encoder: Encoder
    trained: Trained
    features: Callable[[str], Float[np.ndarray, "n d"]]


def pretrain(s: ClassSettings, splits: Splits) -> Pretrained:
    """Trains the encoder, or resumes or finds it in the cache. Validation selects its step."""
    steps, kept = s.pretrain_steps or s.steps, {name: getattr(s, name) for name in _FLAGS}
    checksums = {name: _checksum(part) for name, part in splits._asdict().items()}
    identity = kept | {"steps": steps, "data": [checksums["train"], checksums["validation"]]}
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
    directory = cache.root() / "encoders" / digest
    recipe = ClassSettings(
        **kept, steps=steps, learning_rate=s.pretrain_rate, optimizer="muon", weight_decay=0.05
    )
    learner = methods.pretraining(recipe.network())
    ways = min(_WAYS, len(np.unique(splits.train.labels)))
    episodes = functools.partial(tasks.images, shots=1, queries=1)
    augmentation = recipe.augmentation(s.pretrain_crop)
    validation = episodes(*splits.validation, ways=min(5, len(np.unique(splits.validation.labels))))

    # Other processes that want the same encoder wait here, and then find it.
    lock = filelock.FileLock(directory.with_suffix(f".{jax.process_index()}.lock"))
    with lock, tqdm(desc="pre-training", total=steps, unit="step", delay=5, mininterval=5) as bar:
        trained = train(
            learner,
            episodes(*splits.train, ways=ways, augmentation=augmentation, smoothing=0.1),
            recipe.update_rule(),
            steps=steps,
            validation=validation,
            seed=s.pretrain_seed,
            directory=directory,
            settings=identity,
            callback=lambda history: bar.update(history.steps - bar.n),
            batch_size=_IMAGES // (2 * ways),
            validate_every=max(250, -(-steps // 8)),
            validation_episodes=400,
        )

    model = storage.checksum(storage.flatten(trained[:2]))

    @functools.cache
    def embeddings(split: str) -> np.ndarray:
        pixels = getattr(splits, split).pixels
        rows = functools.partial(embed_rows, learner, trained, pixels, scaled)
        if jax.process_count() > 1:  # All processes must take part, whatever their caches hold.
            return rows()
        version = model, checksums[split]
        return cache.array((digest, split), version, len(pixels), lambda: iter([rows()]))

    centre = embeddings("train").mean(axis=0, dtype=np.float64).astype(np.float32)
    variables = trained.params["encoder"], trained.state
    return Pretrained(
        starting_from(recipe.network(), *variables, centre),
        Trained(variables[0], {"encoder": variables[1], "centre": centre}, trained.history),
        functools.cache(lambda split: embeddings(split) - centre),
    )


def _checksum(images: Images) -> str:
    return storage.checksum(storage.flatten(tuple(images)))
