"""Gives a fast convolution and its fast weight gradient derivatives of any order.

Both are bilinear, and each one's transposes are again these two, so they make a closed pair of
primitives. Both take a leading axis of groups, each with its own weights, as MAML's tasks have.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

Maps = Float[Array, "n h w c"]
Filters = Float[Array, "kh kw c o"]
Groups = Float[Array, "g n h w c"]


def convolution(
    name: str, side: int, forward: Callable, weights: Callable
) -> Callable[[Maps, Filters], Maps]:
    """From `forward(x, w)`, for filters of this `side`, and `weights(x, cotangent)`."""

    def adjoint(g: Array, w: Array) -> Array:
        return forward_p.bind(g, w[:, ::-1, ::-1].mT)

    def define(primitive: Primitive, function: Callable, shape: Callable, *back: Callable) -> None:
        def transpose(out: Array, a: Array, b: Array) -> list:
            out = ad.instantiate_zeros(out)
            return [back[0](out, b), None] if ad.is_undefined_primal(a) else [None, back[1](out, a)]

        def batched(operands: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int]:
            size = next(a.shape[i] for a, i in zip(operands, axes, strict=True) if i is not None)
            if primitive is forward_p and axes[1] is None:  # Shared weights: just more images.
                x = jnp.moveaxis(operands[0], axes[0], 1)  # type: ignore[arg-type]
                y = bind(lax.collapse(x, 1, 3), operands[1])
                return y.reshape(*x.shape[:3], *y.shape[2:]), 1
            a, b = (batching.bdim_at_front(a, i, size) for a, i in zip(operands, axes, strict=True))
            out = bind(lax.collapse(a, 0, 2), lax.collapse(b, 0, 2))
            return out.reshape(*a.shape[:2], *out.shape[1:]), 0

        bind = primitive.bind
        primitive.def_impl(jax.jit(function))
        primitive.def_abstract_eval(lambda a, b: a.update(shape=shape(a.shape, b.shape)))
        mlir.register_lowering(primitive, mlir.lower_fun(function, multiple_results=False))
        ad.defjvp(primitive, lambda da, a, b: bind(da, b), lambda db, a, b: bind(a, db))
        ad.primitive_transposes[primitive] = transpose
        batching.primitive_batchers[primitive] = batched

    forward_p, weights_p = Primitive(f"{name}_convolution"), Primitive(f"{name}_weight_gradient")
    define(
        forward_p, forward, lambda x, w: (*x[:4], w[4]), adjoint, lambda g, x: weights_p.bind(x, g)
    )
    define(
        weights_p,
        weights,
        lambda x, g: (x[0], side, side, x[4], g[4]),
        lambda w, g: adjoint(g, w),
        lambda w, x: forward_p.bind(x, w),
    )
    return lambda x, w: forward_p.bind(x[None], w[None])[0]
