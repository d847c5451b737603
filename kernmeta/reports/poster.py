"""Facts from the MetaProx poster (Jiang, Kwok and Zhang, NeurIPS 2021) and its authors' code."""

_COLUMNS = ("sine 2 clean", "sine 2 noisy", "sine 5 clean", "sine 5 noisy", "sale 1", "sale 5")
_TABLE_1 = {
    "common_mean": (4.58, 4.59, 4.29, 4.31, 0.090, 0.074),
    "maml": (1.24, 1.91, 0.41, 1.15, 0.069, 0.063),
    "imaml": (1.12, 1.84, 0.38, 1.02, 0.068, 0.063),
    "minibatch_prox": (1.15, 1.87, 0.37, 1.01, 0.081, 0.064),
    "metaoptnet_rr": (0.18, 0.79, 0.01, 0.19, 0.088, 0.068),
    "metaprox": (0.11, 0.43, 0.01, 0.13, 0.061, 0.060),
}
_TABLE_2 = {
    "feature_transfer": (0.22, 0.18),
    "maml": (0.21, 0.18),
    "dkt_rbf": (0.12, 0.14),
    "dkt_spectral": (0.10, 0.11),
    "minibatch_prox": (0.171, 0.193),
    "metaoptnet_rr": (0.021, 0.039),
    "metaprox": (0.012, 0.020),
}
_TABLES_3_AND_4: dict[str, dict[str, tuple[float, ...]]] = {
    "conv4": {
        "maml": (48.7, 63.1),
        "fomaml": (48.1, 63.2),
        "reptile": (50.0, 66.0),
        "imaml": (49.0,),
        "minibatch_prox": (50.8, 67.4),
        "anil": (46.7, 61.5),
        "r2d2": (49.5, 65.4),
        "protonet": (49.4, 68.2),
        "metaoptnet_svm linear": (49.8, 66.9),
        "metaoptnet_svm cosine": (50.1, 67.2),
        "metaprox": (52.4, 68.8),
    },
    "resnet12": {
        "fomaml": (57.41, 72.12),
        "anil": (59.66, 73.28),
        "protonet": (59.25, 75.60),
        "metaoptnet_svm linear": (62.31, 78.21),
        "metaoptnet_svm cosine": (62.75, 78.68),
        "metaprox": (63.82, 79.12),
    },
}


def table1(method: str, column: str) -> float | None:
    """The published test MSE, if there is one."""
    return dict(zip(_COLUMNS, _TABLE_1.get(method, ()), strict=False)).get(column)


def table2(method: str, out_of_range: bool) -> float | None:
    """The published 10-shot test MSE on QMUL, if there is one."""
    return _TABLE_2.get(method, (None, None))[out_of_range]


def mini_imagenet(encoder: str, method: str, shots: int) -> float | None:
    """The published 5-way accuracy, if there is one. MetaOptNet's name ends in its kernel."""
    percent = dict(zip((1, 5), _TABLES_3_AND_4.get(encoder, {}).get(method, ()), strict=False))
    return round(percent[shots] / 100, 4) if shots in percent else None


def queries(shots: int) -> int:
    """The queries that the authors pair with a number of shots; 10 where they give none."""
    return {1: 5, 2: 8, 5: 15, 10: 9}.get(shots, 10)
