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


def table1(method: str, column: str) -> float | None:
    """The published test MSE, if there is one."""
    return dict(zip(_COLUMNS, _TABLE_1.get(method, ()), strict=False)).get(column)


def queries(shots: int) -> int:
    """The queries that the authors pair with a number of shots; 10 where they give none."""
    return {1: 5, 2: 8, 5: 15, 10: 9}.get(shots, 10)
