"""Few-shot accuracy on frozen encoders: python -m experiments.pretrained --data_dir=DIR

Photos: 5-way episodes of mini-ImageNet's test classes, with the head as it comes and meta-trained
on the training classes. Text: all 77 intents of Banking77 (Casanueva et al. 2020) from a few
training messages each, scored on the whole test set, beside logistic regression.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from kernmeta import Evaluation, linalg
from kernmeta.cli import summaries
from kernmeta.cli.flags import option
from kernmeta.datasets import cache, pictures
from kernmeta.encoders.pretrained import PHOTOS, TEXT, pretrained
from kernmeta.errors import exiting_without
from kernmeta.reports import plots, tables

with exiting_without("pretrained"):
    from sklearn.linear_model import LogisticRegression

    from kernmeta.datasets.tables import read_table
    from kernmeta.models import FewShotClassifier

Features = tuple[np.ndarray, np.ndarray]
Method = Callable[[np.ndarray, np.ndarray], Callable[[np.ndarray], np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Flags(summaries.Flags):
    studies: tuple[str, ...] = option(("photos", "text"), "Which.", choices=("photos", "text"))
    test_pictures: int = option(200, "The first so many of each test class.", minimum=6)
    train_pictures: int = option(30, "The first so many of each training class.", minimum=2)
    episodes: int = option(2000, "Episodes of photos.", minimum=1)
    draws: int = option(5, "Draws of the labelled messages.", minimum=1)
    steps: int = option(1000, "The most meta-steps for the head.", minimum=1)
    data_dir: str = option("", "Holds mini_imagenet/{train,test}/ and banking77/{train,test}.csv.")


def _embedded(name: str, split: str, items: Sequence, labels: Sequence[str]) -> Features:
    """Features of unit length, kept on disk between runs."""
    version = cache.signature(items) if name == PHOTOS else list(items)
    z = cache.array((name, split), version, len(items), lambda: iter([pretrained(name)(items)]))
    return linalg.unit_rows(z), np.array(labels)


def _pictures(flags: Flags, split: str, count: int) -> Features:
    classes = pictures.by_class(Path(flags.data_dir, "mini_imagenet", split).expanduser())
    pairs = [(path, name) for name, paths in classes.items() for path in paths[:count]]
    return _embedded(PHOTOS, split, *zip(*pairs, strict=True))


def _messages(flags: Flags, split: str) -> Features:
    path = Path(flags.data_dir, "banking77", f"{split}.csv").expanduser()
    table = read_table(path, ["text", "category"])
    return _embedded(TEXT, split, table.column("text").tolist(), table.column("category").tolist())


def _draw(
    labels: np.ndarray, ways: int, shots: int, queries: int, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rng, rows = (
        np.random.default_rng(seed),
        [np.flatnonzero(labels == c) for c in np.unique(labels)],
    )
    while True:
        drawn = [
            rng.permutation(rows[c])[: shots + queries] for c in rng.permutation(len(rows))[:ways]
        ]
        yield np.concatenate([d[:shots] for d in drawn]), np.concatenate([d[shots:] for d in drawn])


def _ours(model: FewShotClassifier) -> Method:
    return lambda x, y: model.adapt(x, y).predict


def _logistic(c: float, x: np.ndarray, y: np.ndarray) -> Callable:
    return LogisticRegression(C=c, max_iter=500).fit(x, y).predict


def _accuracy(method: Method, support: Features, query: Features) -> float:
    return float(np.mean(method(*support)(query[0]) == query[1]))


def _take(features: Features, rows: np.ndarray) -> Features:
    return features[0][rows], features[1][rows]


def photos(flags: Flags) -> Iterator[tuple[str, dict[str, list[float]]]]:
    test = _pictures(flags, "test", flags.test_pictures)
    trained = FewShotClassifier(seed=flags.seed, steps=flags.steps)
    trained.fit(*_pictures(flags, "train", flags.train_pictures))
    methods = {"kernmeta": _ours(FewShotClassifier()), "meta-trained head": _ours(trained)}
    for shots in (1, 5):
        drawn = itertools.islice(_draw(test[1], 5, shots, 15, flags.seed), flags.episodes)
        episodes = [(_take(test, support), _take(test, query)) for support, query in drawn]
        scores = {name: [_accuracy(m, *e) for e in episodes] for name, m in methods.items()}
        yield f"mini-ImageNet, {shots}-shot", scores


def text(flags: Flags) -> Iterator[tuple[str, dict[str, list[float]]]]:
    train, test = _messages(flags, "train"), _messages(flags, "test")
    for shots in (5, 10):
        scores: dict[str, list[float]] = {"kernmeta": [], "logistic regression": []}
        drawn = _draw(train[1], len(set(train[1])), shots, 25, flags.seed)
        for rows, others in itertools.islice(drawn, flags.draws):
            support = _take(train, rows)
            # The rival alone is tuned, for each draw, and on more labels than a user would have.
            candidates = (partial(_logistic, c) for c in (3, 10, 30, 100, 300))
            tuned = max(candidates, key=lambda m: _accuracy(m, support, _take(train, others)))
            methods: list[Method] = [_ours(FewShotClassifier()), tuned]
            for name, method in zip(scores, methods, strict=True):
                scores[name].append(_accuracy(method, support, test))
        yield f"Banking77, {shots}-shot", scores


def work(flags: Flags) -> summaries.Report:
    lines: list[list] = [["study", "method", "accuracy, %", "minus kernmeta's"]]
    rows: list[dict] = []
    for study in flags.studies:
        for name, scores in {"photos": photos, "text": text}[study](flags):
            found = {method: Evaluation("accuracy", np.array(s)) for method, s in scores.items()}
            for method, e in found.items():
                gain = e.minus(found["kernmeta"])
                rows.append({"study": name, "method": method, "metric": e.metric})
                rows[-1] |= {"mean": e.mean, "ci95": e.ci95, "episodes": e.episodes}
                cells = (tables.interval(100 * x.mean, x.ci95 and 100 * x.ci95) for x in (e, gain))
                lines.append([name, method, *cells])
    dots = plots.dots("accuracy", {f"{row['study']}: {row['method']}": row["mean"] for row in rows})
    first = rows[0]
    headline = first["method"], "accuracy", first["mean"], first["episodes"], flags.steps
    return summaries.Report(*headline, lines, {"results": dots}, {"rows": rows}, first["ci95"])


STUDY = summaries.Study(__file__, __doc__, Flags, work)

if __name__ == "__main__":
    STUDY.main()
