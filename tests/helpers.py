"""Small inputs and checks that several test files use."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
from PIL import Image

from kernmeta import Episode, Examples, tasks
from kernmeta.datasets import sale
from kernmeta.episodes import TASK_AXIS

ROOT = Path(__file__).parents[1]
KEY = jax.random.key(0)
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
# Flags for an experiment that takes a moment.
TINY = ["--steps=20", "--validate_every=10", "--widths=8,4", "--test_episodes=50"]
TINY += ["--validation_episodes=50", "--batch_size=4"]


def relative_error(found, expected):
    found, expected = (np.asarray(a, np.float64) for a in (found, expected))
    return np.linalg.norm(found - expected) / max(np.linalg.norm(expected), 1e-12)


def assert_close(found, expected, tolerance=1e-4):
    """Compares two pytrees as one vector each."""
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    found, expected = (
        np.concatenate([np.ravel(a) for a in jax.tree.leaves(tree)]) for tree in (found, expected)
    )
    assert relative_error(found, expected) <= tolerance


def assert_identical(found, expected):
    jax.tree.map(np.testing.assert_array_equal, found, expected)


def episode(classify=False, shots=6, queries=4, features=3, seed=0):
    rng, rows = np.random.default_rng(seed), shots + queries
    x = rng.normal(size=(rows, features)).astype(np.float32)
    y = np.eye(3)[np.arange(rows) % 3] if classify else np.sin(x[:, :1]) + 0.3 * x[:, 1:2]
    y = y.astype(np.float32)
    return Episode(Examples(x[:shots], y[:shots]), Examples(x[shots:], y[shots:]))


def blobs():
    """3-way tasks whose classes differ in 2 features and are buried by noise in 4 more."""
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(30), 10)
    signal = rng.normal(size=(30, 2))[labels] + 0.1 * rng.normal(size=(300, 2))
    return tasks.classes(
        np.c_[signal, 1.5 * rng.normal(size=(300, 4))], labels, ways=3, shots=2, queries=3
    )


class Normalized(nn.Module):
    """A user's encoder with running statistics and dropout."""

    @nn.compact
    def __call__(self, x, train, mask):
        norm = nn.BatchNorm(use_running_average=not train, axis_name=TASK_AXIS, momentum=0.5)
        x = norm(nn.Dense(5)(x), mask=mask[:, None])
        return nn.Dropout(0.1, deterministic=not train)(nn.tanh(x))


def write_sales(folder):
    """Made-up counts in the layout of the Sale file."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.uniform(0, 20, (811, 1)), (811, 52))
    low, high = counts.min(axis=1), counts.max(axis=1)
    weeks = [f"W{week}" for week in range(52)], [f"Normalized {week}" for week in range(52)]
    lines = [",".join(["Product_Code", *weeks[0], "MIN", "MAX", *weeks[1]])]
    for code, (row, a, b) in enumerate(zip(counts, low, high, strict=True), 1):
        scaled = [f"{value:.2f}" for value in (row - a) / max(b - a, 1)]
        lines.append(",".join(map(str, [f"P{code}", *row, a, b, *scaled])))
    path = folder / sale.SOURCE.folder / sale.SOURCE.name
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path, counts


def python(*arguments, cwd=None, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=ENVIRONMENT | environment, capture_output=True, text=True, timeout=300
    )


@contextlib.contextmanager
def compilations():
    """Collects the name of each program that is lowered for compilation."""
    names = []

    def note(event, duration, fun_name="", **_):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def write_classes(folder, classes=6, each=4, size=8, prefix="class"):
    """A folder of class folders. A class is a colour, and its pictures differ by noise."""
    rng = np.random.default_rng(list(prefix.encode()))
    for label, colour in enumerate(rng.uniform(40, 215, (classes, 3))):
        (folder / f"{prefix}{label}").mkdir(parents=True)
        for index in range(each):
            pixels = (colour + rng.uniform(-40, 40, (size, size, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(
                folder / f"{prefix}{label}" / f"{prefix}{label}-{index}.png"
            )
    return folder
