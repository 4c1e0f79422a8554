"""Reductions and sums of products over some axes, in whatever order is fastest."""

import math
from collections.abc import Sequence

import numpy as np

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.types import bit_width, is_float
from dispatchlens_hal.stepping.scalars import apply, from_bits
from dispatchlens_hal.stepping.values import Array, Data, dtype_of, number, some_origins, where

# The result of each op that may be reordered, if it has nothing to combine. `None` depends on the type's width.
_NEUTRAL: dict[str, float | None] = {
    **dict.fromkeys(("addi", "ori", "xori", "maxui"), 0),
    **dict.fromkeys(("muli", "mulf"), 1),
    **dict.fromkeys(("andi", "minui"), -1),
    **dict.fromkeys(("maxnumf", "minnumf"), math.nan),
    **dict.fromkeys(("maxsi", "minsi"), None),
    "addf": -0.0,
    "maximumf": -math.inf,
    "minimumf": math.inf,
}
COMBINERS = frozenset(_NEUTRAL)


def combiner_of(kind: str | None, element: str) -> str:
    """Returns the arith op that a kind of reduction, such as `add`, stands for."""
    name = kind or "add"
    if name in ("add", "mul", "and", "or", "xor"):
        name += "f" if is_float(element) else "i"
    if name not in COMBINERS:
        raise MalformedError(f"'{kind}' is not a kind of reduction")
    return name


def neutral(combiner: str, element: str) -> Data:
    value = _NEUTRAL[combiner]
    if value is None:
        least = -(1 << (bit_width(element) - 1))
        value = least if combiner == "maxsi" else -least - 1
    return number(value, element)


def reduced(combiner: str, data: Data, axes: Sequence[int], mask: Array | None = None) -> Data:
    """Returns the data without some axes, whose elements are combined. Those outside the mask are left out."""
    if mask is not None:
        data = where(mask, data, neutral(combiner, data.element))
    kept = [axis for axis in range(data.values.ndim) if axis not in axes]
    shape = [data.values.shape[axis] for axis in kept]
    count = math.prod(data.values.shape[axis] for axis in axes)
    rows = data.moved(lambda array: array.transpose([*axes, *kept]).reshape([count, *shape]))
    if combiner == "addf":
        total = rows.values.sum(axis=0, dtype=_summing_type(data.element)).astype(rows.values.dtype, copy=False)
        return Data(total, data.element, None if rows.origins is None else rows.origins.max(axis=0))
    if not count:
        return neutral(combiner, data.element).moved(lambda array: np.broadcast_to(array, shape))
    while len(rows.values) > 1:
        rows = _halved(combiner, rows)
    return rows.moved(lambda array: array[0])


def _halved(combiner: str, rows: Data) -> Data:
    """Combines the first rows with the last ones. Of an odd number, the middle one is left as it is."""
    half = len(rows.values) // 2
    pairs = apply(combiner, rows.moved(lambda array: array[:half]), rows.moved(lambda array: array[-half:]))
    if len(rows.values) == 2 * half:
        return pairs
    origins = None if rows.origins is None else np.concatenate([pairs.all_origins(), rows.origins[half : half + 1]])
    return Data(np.concatenate([pairs.values, rows.values[half : half + 1]]), rows.element, origins)


def sum_of_products(left: Data, right: Data, axes: Sequence[int], element: str) -> Data:
    """Multiplies operands of one rank that broadcast against each other, and sums over some axes.

    It never holds all the products. The operands are widened as signed, and the sum is rounded once to `element`.
    """
    shape = np.broadcast_shapes(left.values.shape, right.values.shape)
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    rows = [axis for axis in kept if right.values.shape[axis] == 1]
    columns = [axis for axis in kept if axis not in rows and left.values.shape[axis] == 1]
    batch = [axis for axis in kept if axis not in rows and axis not in columns]
    wide_type = _summing_type(element)

    def as_matrices(array: Array, *groups: Sequence[int]) -> Array:
        used = [axis for group in groups for axis in group]
        whole = np.broadcast_to(array, [size if axis in used else 1 for axis, size in enumerate(shape)])
        ordered = whole.transpose([*used, *(axis for axis in range(len(shape)) if axis not in used)])
        return ordered.astype(wide_type, order="C").reshape(
            [math.prod(shape[axis] for axis in each) for each in groups]
        )

    products = as_matrices(left.values, batch, rows, axes) @ as_matrices(right.values, batch, axes, columns)
    order = [*batch, *rows, *columns]
    total = products.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
    values = total.astype(dtype_of(element), copy=False) if is_float(element) else from_bits(total, element)
    if left.origins is None and right.origins is None:
        return Data(values, element)
    origins = np.maximum(*(operand.all_origins().max(axis=tuple(axes), initial=0) for operand in (left, right)))
    return Data(values, element, some_origins(np.broadcast_to(origins, values.shape)))


def _summing_type(element: str) -> type[np.generic]:
    if not is_float(element):
        return np.int64
    return np.float64 if element == "f64" else np.float32
