"""Fills and copies, as kernels. Binding 0 is the target, and binding 1 is the source of a copy."""

from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Fill
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Buffer, Kernel, Nest, Store
from dispatchlens_analyses.symbolic.building import build
from dispatchlens_analyses.symbolic.nodes import Node, Parameter, plain, variable
from dispatchlens_grammar.values.scalars import scalar_bytes, scalar_from_bytes
from dispatchlens_grammar.values.types import storage_bits

_COUNT_SLOT = GRID_SLOTS
_PATTERN_SLOT = GRID_SLOTS + 1
_WORD_BYTES = 4


class Transfer(NamedTuple):
    """A fill or a copy, in the widest integers that can carry it out."""

    element: str
    length: int
    """In elements."""
    pattern: int | None = None
    """What a fill writes. A copy has none."""

    @property
    def values_by_slot(self) -> dict[int, int]:
        """Returns the push constants of its kernel."""
        if self.pattern is None:
            return {_COUNT_SLOT: self.length}
        return {_COUNT_SLOT: self.length, _PATTERN_SLOT: self.pattern}


def plan_copy(byte_length: int) -> Transfer:
    if byte_length % _WORD_BYTES == 0:
        return Transfer("i32", byte_length // _WORD_BYTES)
    return Transfer("i8", byte_length)


def plan_fill(fill: Fill, byte_length: int) -> Transfer:
    value, element = fill.pattern
    if not isinstance(value, int | float):
        raise ProgramError("the value of this fill is not known", fill.op)
    pattern = scalar_bytes(value, element)
    bits = storage_bits(element)
    if bits < 8:
        one_in_each_element = 0xFF // ((1 << bits) - 1)
        pattern = bytes([pattern[0] * one_in_each_element])
    if len(pattern) < _WORD_BYTES and byte_length % _WORD_BYTES == 0:
        pattern *= _WORD_BYTES // len(pattern)
    integer_type = f"i{8 * len(pattern)}"
    return Transfer(integer_type, byte_length // len(pattern), int(scalar_from_bytes(pattern, integer_type)))


def transfer_kernel(element: str, is_fill: bool) -> Kernel:
    """Returns the kernel that fills or copies any number of elements of a type."""
    count = Parameter(_COUNT_SLOT)
    parameters = {_COUNT_SLOT: count}
    length = plain(build("maxsi", "index", count, 0))
    position = variable(length)
    if is_fill:
        parameters[_PATTERN_SLOT] = Parameter(_PATTERN_SLOT, element)
        value: Node = parameters[_PATTERN_SLOT]
    else:
        value = Buffer(element, (length,), 1).load([position])
    target = Buffer(element, (length,), 0).load([position])
    return Kernel([Nest([position], [length], [Store(target, value)])], parameters)
