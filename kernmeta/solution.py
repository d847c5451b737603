"""What every solver returns."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float, Int


class Solution(NamedTuple):
    """An answer and the evidence for it.

    Attributes:
        value: The answer. Only this field has a derivative.
        gap: The duality gap or, for a linear system, the relative residual.
        steps: The iterations spent.
        converged: False if the budget ran out, a NaN appeared or rounding spoiled the answer.
    """

    value: Float[Array, "..."]
    gap: Float[Array, ""]
    steps: Int[Array, ""]
    converged: Bool[Array, ""]
