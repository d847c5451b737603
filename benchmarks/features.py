"""What `benchmarks.suite` times. The shapes differ from those of the other benchmarks."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

import kernmeta
from benchmarks import (
    adapt,
    ckn,
    convex,
    harness,
    images,
    inner_solve,
    meta_step,
    pretrained,
    sparse,
    tables,
)
from benchmarks.contests import Contest
from kernmeta import encoders, methods, tasks
from kernmeta.encoders.pretrained import PHOTOS, TEXT


class Feature(NamedTuple):
    """A job, with a small and a usual size. The large one is ten times the usual.

    Attributes:
        job: `job(peers, size)` makes its contest. A string is a command, in which `{n}` is the
            size, `{data}` the data sets' folder, and a name in `INPUTS` a file of that size.
        lanes: The devices that the experiments split a CPU into for such a job.
    """

    job: Callable[[bool, int], Contest] | str
    unit: str = ""
    small: int = 0
    usual: int = 0
    lanes: int = 1


def _with(flags: Any, function: Callable, *fixed: Any) -> Callable[[bool, int], Contest]:
    return lambda peers, size: function(dataclasses.replace(flags, peers=peers), *fixed, size)


def _convolutional(encoder: str, peers: bool, ways: int) -> Contest:
    case = images.CASES["conv4_84"]._replace(encoder=encoder, shape=(32, 32, 3))
    return images.contest(harness.Flags(peers=peers), case._replace(ways=ways), 2)


def _evaluation(peers: bool, episodes: int) -> Contest:
    learner, sine = methods.metaprox(encoders.mlp()), tasks.sine(7)
    trained = kernmeta.Trained(*learner.init(key := jax.random.key(0), sine.sample(None, key)))
    return Contest(partial(kernmeta.evaluate, learner, trained, sine, episodes=episodes))


def _adaptation(classes: int, peers: bool, rows: int) -> Contest:
    return adapt.contest(adapt.Flags(features=70), rows, classes)


def _linear(case: str, peers: bool, rows: int) -> Contest:
    return convex.contest(convex.Flags(peers=peers, rows=rows), case)


def _unsupervised(peers: bool, count: int) -> Contest:
    x = np.random.default_rng(0).integers(256, size=(count, 24, 24, 3), dtype=np.uint8)
    return Contest(lambda: encoders.learn_ckn(x)(x))


def _fitting(peers: bool, rows: int) -> Contest:
    return tables.fitting(tables.generated(rows, rows // 30), kernmeta.FewShotRegressor())


def _serving(peers: bool, groups: int) -> Contest:
    return tables.serving(tables.generated(50 * groups, groups), tables.small_model())


def _classifying(fit: bool, peers: bool, count: int) -> Contest:
    rng, labels = np.random.default_rng(0), np.arange(count) % (count // 10 if fit else 7)
    x = rng.normal(size=(count, 200)) + 0.3 * rng.normal(size=(count, 200))[labels]
    model = kernmeta.FewShotClassifier()
    return Contest(lambda: model.fit(x, labels) if fit else model.adapt(x, labels).predict_proba(x))


_PLAIN, _WIDTHS = harness.Flags(), (48, 192)
FUNCTIONS = {
    **{
        f"{loss}_solve": Feature(
            _with(inner_solve.Flags(), inner_solve.contest, loss, 6, 4), "tasks", 2, 12
        )
        for loss in inner_solve.PEERS
    },
    **{
        f"{method}_step": Feature(_with(_PLAIN, meta_step.contest, method), "tasks", 3, 12)
        for method in ("metaprox", "dkt_rbf", "maml", "imaml", "protonet", "r2d2", "metaoptnet_svm")
    },
    "conv4_step": Feature(partial(_convolutional, "conv4"), "ways", 2, 4, 2),
    "resnet12_step": Feature(partial(_convolutional, "resnet12"), "ways", 0, 2, 2),
    "evaluate": Feature(_evaluation, "episodes", 100, 3000),
    "adapt_square": Feature(partial(_adaptation, 1), "rows", 2000, 40_000),
    "adapt_softmax": Feature(partial(_adaptation, 4), "rows", 2000, 40_000),
    **{
        case.replace(":", "_"): Feature(partial(_linear, case), "rows", 500, 6000)
        for case in convex.Flags.cases
    },
    "lasso_path": Feature(_with(_PLAIN, sparse.path, 120), "columns", 15, 150),
    "path_coding": Feature(lambda peers, nodes: sparse.flow("prox", nodes), "nodes", 20, 150),
    "dictionary": Feature(
        _with(sparse.Flags(atoms=192), sparse.dictionary, "spams"), "batches", 8, 40
    ),
    "ckn_encoding": Feature(_with(_PLAIN, ckn.encoding, _WIDTHS), "images", 10, 400),
    "ckn_step": Feature(_with(_PLAIN, ckn.stepping, _WIDTHS), "images", 8, 48, 2),
    "kmeans": Feature(_with(_PLAIN, ckn.clustering, 108, 96), "patches", 2000, 30_000),
    "learn_ckn": Feature(_unsupervised, "images", 50, 1000),
    "dinov2": Feature(_with(_PLAIN, pretrained.contest, PHOTOS), "photos", 1, 4),
    "minilm": Feature(_with(_PLAIN, pretrained.contest, TEXT), "texts", 1, 100),
}
ESTIMATORS = {
    "regressor_fit": Feature(_fitting, "rows", 400, 9000),
    "regressor_predict": Feature(_serving, "groups", 1, 300),
    "classifier_fit": Feature(partial(_classifying, True), "examples", 100, 1000),
    "classifier_predict": Feature(partial(_classifying, False), "examples", 21, 280),
}

_TOOL, _COLUMNS = "-m kernmeta", "--group=group --target=y"
COMMANDS = {
    "import_jax": Feature("-c __import__('jax')"),
    "import_kernmeta": Feature("-c __import__('kernmeta')"),
    "import_trainer": Feature("-c __import__('kernmeta').train"),
    "help": Feature(f"{_TOOL} --help"),
    "fit": Feature(f"{_TOOL} fit {{table}} {_COLUMNS} --model=m.safetensors", "rows", 400, 9000),
    "predict": Feature(f"{_TOOL} predict {{table}} --model={{model}}", "rows", 400, 30_000),
    "evaluate_table": Feature(f"{_TOOL} evaluate {{table}} {_COLUMNS}", "rows", 400, 3000),
    "classify_photos": Feature(f"{_TOOL} classify {{photos}} {{photos}}", "photos", 4, 10),
    "classify_text": Feature(f"{_TOOL} classify {{texts}} {{texts}}", "texts", 10, 200),
}

_BRIEF = "--test_episodes=200 --validation_episodes=100"
_STUDIES = {
    "sine": ("--shots=3 --steps={n}", "steps", 100, 6000),
    "sale": ("--data_dir={data} --shots=3 --steps={n}", "steps", 100, 3000),
    "compare": ("--methods=metaprox,anil --steps={n}", "steps", 100, 2000),
    "images": (f"--dataset={{photos}} --size=32 --steps=20 {_BRIEF}", "photos", 0, 300),
    "omniglot": (f"--data_dir={{data}} --steps={{n}} {_BRIEF}", "steps", 0, 20),
    "qmul": (f"--data_dir={{data}} --steps={{n}} {_BRIEF}", "steps", 0, 20),
    "mini_imagenet": (f"--data_dir={{data}} --steps={{n}} {_BRIEF}", "steps", 0, 5),
    "tables": ("--tables=dietox --steps={n}", "steps", 0, 100),
    "pretrained": ("--data_dir={data} --studies=text --draws=1 --steps={n}", "steps", 0, 100),
    "acceleration": ("--data_dir={data} --datasets=a9a --steps={n}", "passes", 0, 10),
    "lasso_path": ("--columns=7",),
    "isoforms": ("--genes={n}", "genes", 2, 15),
    "v4": ("--images={n} --neurons=30 --atoms=32 --steps=200 --shots=10", "images", 0, 300),
    "ckn_images": ("--data_dir={data} --filters=8,{n} --labels=", "filters", 0, 8),
    "ckn_dna": ("--fasta={fasta} --methods=ckn --sizes=", "sequences", 50, 300),
    "ckn_stability": ("--images={n} --side=16 --sizes=3 --steps=50", "images", 0, 3),
    "super_resolution": ("--data_dir={data} --scales=2 --methods=ckn --steps={n}", "steps", 0, 30),
    "retrieval": ("--copies={n}", "copies", 2, 8),
}
EXPERIMENTS = {
    f"experiments.{name}": Feature(f"-m experiments.{name} {flags}", *sizes)  # type: ignore[arg-type]
    for name, (flags, *sizes) in _STUDIES.items()
}
INTERFACES = {
    "function": FUNCTIONS,
    "estimator": ESTIMATORS,
    "command": COMMANDS,
    "experiment": EXPERIMENTS,
}
FEATURES = FUNCTIONS | ESTIMATORS | COMMANDS | EXPERIMENTS
