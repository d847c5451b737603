"""Trains a little and prints the result. Arguments: a folder, then perhaps a port and a rank."""

import json
import sys

import jax
import optax

if __name__ == "__main__":
    folder, *cluster = sys.argv[1:]
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=int(cluster[1]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )

    from kernmeta import evaluate, methods, storage, train
    from tests.helpers import Normalized, blobs

    learner, tasks = methods.metaprox(Normalized(), classify=True, loss="square"), blobs()
    # Three tasks do not divide among the devices.
    trained = train(
        learner, tasks, optax.sgd(0.01), steps=2, batch_size=3, directory=folder, settings={}
    )
    scores = evaluate(learner, trained, tasks, episodes=20).scores
    print(json.dumps({k: a.tolist() for k, a in storage.flatten((*trained[:2], scores)).items()}))
