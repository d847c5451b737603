"""The meta-steps that are timed: our learner for each method, and the same in PyTorch."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from kernmeta import Learner, encoders, methods

RATE = 1e-3
STRENGTH = 10.0


class Peer(NamedTuple):
    """`objective(steps)` picks a function from `benchmarks.peers.steps`, imported only if used.

    `extras` counts its learned scalars, which start at 0. `exact` is false if its model differs.
    """

    objective: Callable[[Any], Any]
    packages: tuple[str, ...] = ()
    extras: int = 0
    exact: bool = True


class Case(NamedTuple):
    """A learner, given its encoder, and its peers by name."""

    learner: Callable[[encoders.Encoder], Learner]
    peers: Mapping[str, Peer]
    classify: bool = False


def _kernel(name: str, extras: int = 0, classify: bool = False, peer: str = "") -> Case:
    fixed = {} if name == "protonet" else {"learn_strength": False}
    packages = ("qpth",) if name == "metaoptnet_svm" else ()
    theirs = Peer(lambda steps: getattr(steps, peer or name), packages, extras)
    return Case(
        partial(methods.METHODS[name], **fixed),
        {"qpth" if packages else "by hand": theirs},
        classify,
    )


def _gradient(name: str, meta_gradient: str, count: int, proximal: bool = False) -> Case:
    more: dict[str, Any] = {"strength": STRENGTH} if proximal else {}
    peers = {
        "by hand": Peer(
            lambda s: s.by_hand(meta_gradient, count, RATE, head_only=name == "anil", **more)
        )
    }
    if name == "maml":
        peers["torch.func"] = Peer(lambda steps: steps.vmapped_maml(count, RATE))
        peers["higher"] = Peer(lambda steps: steps.higher_maml(count, RATE), ("higher",))
    options = {"inner_steps": count, "inner_rate": RATE, "cap_rate": False}
    return Case(partial(methods.METHODS[name], **options, **more), peers)


def _gpytorch(spectral: bool) -> Peer:
    # GPyTorch's spectral kernel is a product of sums over features, and ours a sum of products.
    return Peer(lambda steps: steps.gpytorch_dkt(spectral), ("gpytorch",), exact=not spectral)


CASES = {
    "metaprox": _kernel("metaprox"),
    "metaoptnet_rr": _kernel("metaoptnet_rr"),
    "common_mean": _kernel("common_mean", peer="metaprox"),
    "dkt_rbf": Case(
        methods.dkt_rbf,
        {"by hand": Peer(lambda s: s.dkt_rbf, extras=4), "GPyTorch": _gpytorch(False)},
    ),
    "dkt_spectral": Case(methods.dkt_spectral, {"GPyTorch": _gpytorch(True)}),
    "maml": _gradient("maml", "unrolled", 1),
    "maml_5_steps": _gradient("maml", "unrolled", 5),
    "fomaml": _gradient("fomaml", "first_order", 5),
    "anil": _gradient("anil", "unrolled", 5),
    "reptile": _gradient("reptile", "displacement", 10),
    "imaml": _gradient("imaml", "implicit", 10, proximal=True),
    "minibatch_prox": _gradient("minibatch_prox", "displacement", 10, proximal=True),
    "feature_transfer": Case(
        methods.feature_transfer, {"by hand": Peer(lambda s: s.feature_transfer)}
    ),
    "protonet": _kernel("protonet", extras=1, classify=True),
    "r2d2": _kernel("r2d2", extras=1, classify=True),
    "metaoptnet_svm": _kernel("metaoptnet_svm", extras=1, classify=True),
}
