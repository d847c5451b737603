"""Trains a little and prints the result. Arguments: a folder, then perhaps a port and a rank."""

import json
import sys

import numpy as np
import optax

from kernmeta import encoders, evaluate, methods, storage, tasks, train
from kernmeta.training import devices

PIXELS = np.random.default_rng(0).integers(256, size=(24, 4, 4, 1), dtype=np.uint8)
TASKS = tasks.images(PIXELS, np.arange(24) // 4, ways=3, shots=2, queries=2)
LEARNER = methods.metaprox(encoders.conv4((16, 4)), classify=True, loss="square")


def result(folder, steps=2):
    # Three tasks do not divide among the devices.
    options = {"steps": steps, "batch_size": 3, "directory": folder, "settings": {}}
    trained = train(LEARNER, TASKS, optax.sgd(0.01), **options)
    scores = evaluate(LEARNER, trained, TASKS, episodes=20).scores
    return {name: a.tolist() for name, a in storage.flatten((*trained[:2], scores)).items()}


if __name__ == "__main__":
    folder, *cluster = sys.argv[1:]
    if cluster:
        devices.join(f"127.0.0.1:{cluster[0]}", 2, int(cluster[1]))
        devices.room = lambda: 0  # Streamed, too.
    print(json.dumps(result(folder)))
