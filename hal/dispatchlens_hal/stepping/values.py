"""Scalars and vectors, and the sizes and offsets that may differ from instance to instance."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.scalars import Number, numpy_type
from dispatchlens_grammar.values.types import Shaped, bit_width, shaped_type, signless

Array = NDArray[Any]
Shape = tuple[int, ...]
Index = int | Array
"""An integer that all instances share, or an array that broadcasts against them."""

VSCALE = 2
"""How many times its least length a scalable vector has. Right code gives the same results for any number."""

_SCALABLE_SIZE = re.compile(r"\[(\d+)\]\s*x")


class Data:
    """A scalar or a vector. It never changes.

    Integers are held signed, and `i1` as bool. `origins` has the shape of `values`, and is 0 where an element is
    defined. Elsewhere it is a number that `Run.origin` gave. It is None if all elements are defined.
    """

    __slots__ = ("element", "origins", "values")

    def __init__(self, values: Array, element: str, origins: Array | None = None) -> None:
        self.values = values
        self.element = element
        self.origins = origins

    @property
    def shape(self) -> Shape:
        """The shape in each instance."""
        return self.values.shape[:-1]

    def all_origins(self) -> Array:
        return np.zeros(self.values.shape, np.int32) if self.origins is None else self.origins

    def moved(self, move: Callable[[Array], Array]) -> "Data":
        """Returns the data after a function that only picks, repeats or reorders elements."""
        return Data(move(self.values), self.element, None if self.origins is None else some_origins(move(self.origins)))

    def taken(self, chosen: Array) -> "Data":
        """Returns the data of some instances."""
        return self if self.values.shape[-1] == 1 else self.moved(lambda array: array.take(chosen, axis=-1))


def rearranged(move: Callable[..., Array], operands: Sequence[Data]) -> Data:
    """Returns what a function that only picks, repeats or reorders elements makes of several operands."""
    values = move(*[operand.values for operand in operands])
    for operand in operands:
        if operand.origins is not None:
            return Data(values, operands[0].element, some_origins(move(*map(Data.all_origins, operands))))
    return Data(values, operands[0].element)


def computed(values: Array, element: str, operands: Iterable[Data]) -> Data:
    """Returns the result of an elementwise op, which is undefined wherever one of its operands is."""
    origins = None
    for operand in operands:
        if operand.origins is not None:
            origins = operand.origins if origins is None else np.maximum(origins, operand.origins)
    return Data(values, element, None if origins is None else np.broadcast_to(origins, values.shape))


def where(condition: Array, if_true: Data, if_false: Data) -> Data:
    def pick(first: Array, second: Array) -> Array:
        return np.where(condition, first, second)

    return rearranged(pick, [if_true, if_false])


def some_origins(origins: Array) -> Array | None:
    return origins if origins.any() else None


def widened(array: Array, count: int) -> Array:
    """Returns an array with a value for each of `count` instances, without a copy."""
    return array if array.shape[-1] == count else np.broadcast_to(array, (*array.shape[:-1], count))


def side_by_side(*arrays: Array) -> list[Array]:
    """Returns arrays that all have the same number of instances."""
    count = max(array.shape[-1] for array in arrays)
    return [widened(array, count) for array in arrays]


@functools.lru_cache(maxsize=256)
def dtype_of(element: str) -> np.dtype[Any]:
    return numpy_type(signless(element))


def number(value: Number, element: str) -> Data:
    return Data(np.array([value]).astype(dtype_of(element)), element)


def index_data(index: Index) -> Data:
    return Data(np.array([index]) if isinstance(index, int) else index, "index")


def as_index(values: Array) -> Index:
    """Returns the integers of a scalar, as an int if all instances share the one value."""
    return int(values.item()) if values.size == 1 else values.astype(np.int64, copy=False)


def settled(index: Index) -> Index:
    """Returns an int in place of an array whose numbers are all the same."""
    if isinstance(index, int):
        return index
    first = int(index.flat[0])
    return first if (index == first).all() else index


def greatest(index: Index) -> int:
    return index if isinstance(index, int) else int(index.max())


def taken_index(index: Index, chosen: Array) -> Index:
    return index if isinstance(index, int) else as_index(index[chosen])


def counters(shape: Sequence[int]) -> list[Array]:
    """Returns the indices along each axis of a shape, as arrays that broadcast against each other and the instances."""
    rank = len(shape)
    return [np.arange(size).reshape((-1,) + (1,) * (rank - axis)) for axis, size in enumerate(shape)]


def garbage(shape: Sequence[int], element: str) -> Array:
    """Returns what undefined elements hold: all bits set, which is NaN or -1. Zeros would hide a missing fill."""
    dtype = dtype_of(element)
    if dtype == np.bool_:
        return np.ones(shape, dtype)
    values = np.empty(shape, dtype)
    values.reshape(-1).view(np.uint8)[:] = 0xFF
    return values


@functools.lru_cache(maxsize=4096)
def type_of(text: str) -> Shaped:
    """Returns any type of numbers as a shaped one, of the kind `scalar` if it has no shape. Its element is signless."""
    shaped = shaped_type(fixed_length(text)) or Shaped("scalar", (), text)
    if not shaped.element.startswith("vector"):
        bit_width(shaped.element)  # Refuses whatever is not a number.
    return shaped if shaped.element == "pi1" else shaped._replace(element=signless(shaped.element))


def fixed_length(text: str) -> str:
    """Returns a text with the length that we give to scalable vectors in place of their least length."""
    return _SCALABLE_SIZE.sub(lambda size: f"{int(size[1]) * VSCALE}x", text)


def static_shape(shaped: Shaped) -> Shape:
    if shaped.dynamic_count:
        raise MalformedError(f"{shaped} must have a static shape")
    return tuple(size or 0 for size in shaped.shape)
