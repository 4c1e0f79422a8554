"""The instructions that load and store: contiguous, strided or scattered, with or without a mask."""

from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir

from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.emit import narrow_floats
from dispatchlens_hal.compiler.emit.instructions import (
    F32,
    F64,
    I1,
    I8,
    I32,
    POINTER,
    VOID,
    Instructions,
    LlvmType,
    Value,
    element_of,
    register_type,
    vector_of,
    width_of,
)

_STORED_AS_FLOATS = ("f32", "f64")
_UNALIGNED = I32(1)


class _PackedPlace(NamedTuple):
    """Where a sub-byte element lies."""

    address: Value  # Of its byte.
    shift: Value  # Its lowest bit in that byte.


def storage_type(kind: str) -> LlvmType:
    """Returns the type that elements of a kind are loaded and stored as. A narrow float is an integer there."""
    if kind in _STORED_AS_FLOATS:
        return register_type(kind)
    return ir.IntType(max(storage_bits(kind), 8))


def from_storage(code: Instructions, stored: Value, kind: str) -> Value:
    """Converts what was loaded to the type that it is computed in."""
    if kind in _STORED_AS_FLOATS:
        return stored
    if narrow_floats.is_narrow(kind):
        return narrow_floats.decode(code, stored, kind)
    return code.resize(stored, register_type(kind))


def to_storage(code: Instructions, value: Value, kind: str) -> Value:
    """Converts a computed value to the type that it is stored as."""
    if kind in _STORED_AS_FLOATS:
        return value
    if narrow_floats.is_narrow(kind):
        value = narrow_floats.encode(code, value, kind)
    return code.resize(value, storage_type(kind))


def byte_count(stored: Value) -> int:
    """Returns the size of one lane."""
    element = element_of(stored)
    if element == F32:
        return 4
    if element == F64:
        return 8
    return int(element.width) // 8


def _live_lanes(code: Instructions, mask: Value | None, width: int) -> Value:
    return code.number(I1, 1, width) if mask is None else mask


def load_run(code: Instructions, address: Value, element: LlvmType, width: int, mask: Value | None) -> Value:
    """Loads one element, or a vector of neighbouring ones. Masked lanes are 0."""
    loaded_type = vector_of(element, width)
    if mask is None or not width:
        return code.load(address, typ=loaded_type, align=1)
    zeros = code.number(element, 0, width)
    overloads = [loaded_type, POINTER]
    return code.intrinsic("masked.load", address, _UNALIGNED, mask, zeros, result=loaded_type, overloads=overloads)


def load_strided(
    code: Instructions, address: Value, element: LlvmType, width: int, mask: Value | None, stride: int
) -> Value:
    """Loads a whole stretch, and picks every `stride`th element. A mask keeps it from reading past the last one."""
    positions = range(width * stride)
    if mask is None:
        last_wanted = (width - 1) * stride
        wanted = code.numbers(I1, [int(position <= last_wanted) for position in positions])
    else:
        never = width  # The first lane of the shuffle's second operand, which is false.
        sources = [position // stride if position % stride == 0 else never for position in positions]
        wanted = code.shuffle(mask, code.like(mask, 0), sources)
    stretch = load_run(code, address, element, len(positions), wanted)
    return code.shuffle(stretch, stretch, positions[::stride])


def gather(code: Instructions, addresses: Value, element: LlvmType, mask: Value | None) -> Value:
    """Loads each lane from an address of its own. Masked lanes are 0."""
    width = width_of(addresses)
    loaded_type = vector_of(element, width)
    live = _live_lanes(code, mask, width)
    zeros = code.number(element, 0, width)
    overloads = [loaded_type, addresses.type]
    return code.intrinsic("masked.gather", addresses, _UNALIGNED, live, zeros, result=loaded_type, overloads=overloads)


def store_run(code: Instructions, value: Value, address: Value, mask: Value | None) -> None:
    """Stores one element, or a vector of neighbouring ones."""
    if mask is None or not width_of(value):
        code.store(value, address, align=1)
    else:
        code.intrinsic("masked.store", value, address, _UNALIGNED, mask, result=VOID, overloads=[value.type, POINTER])


def scatter(code: Instructions, value: Value, addresses: Value, mask: Value | None) -> None:
    """Stores each lane to an address of its own."""
    live = _live_lanes(code, mask, width_of(value))
    overloads = [value.type, addresses.type]
    code.intrinsic("masked.scatter", value, addresses, _UNALIGNED, live, result=VOID, overloads=overloads)


def load_packed(code: Instructions, base: Value, position: Value, bits: int, mask: Value | None) -> Value:
    """Loads elements that share bytes, with the first one lowest. Each comes back in the low bits of a byte."""
    place = _packed_place(code, base, position, bits)
    if width_of(position):
        return code.lshr(gather(code, place.address, I8, mask), place.shift)
    return code.lshr(code.load(place.address, typ=I8), place.shift)


def load_packed_run(
    code: Instructions, base: Value, position: Value, bits: int, width: int, mask: Value | None
) -> Value:
    """Loads a vector of neighbouring sub-byte elements, of which the first starts a byte."""
    # The processor can broadcast a whole word as it loads it, which then needs no shuffle.
    unit = I32 if mask is None and width * bits % I32.width == 0 else I8
    per_unit = unit.width // bits
    unit_mask = None if mask is None else code.shuffle(mask, mask, range(0, width, per_unit))
    address = _packed_place(code, base, position, bits).address
    units = code.resize(load_run(code, address, unit, width // per_unit, unit_mask), I32)
    unit_of_each_lane = code.shuffle(units, units, [lane // per_unit for lane in range(width)])
    shifts = code.numbers(I32, [lane % per_unit * bits for lane in range(width)])
    return code.resize(code.lshr(unit_of_each_lane, shifts), I8)


def store_packed(code: Instructions, value: Value, base: Value, position: Value, bits: int) -> None:
    """Stores one sub-byte element, and keeps the others in its byte."""
    place = _packed_place(code, base, position, bits)
    old_byte = code.load(place.address, typ=I8)
    own_bits = code.shl(I8((1 << bits) - 1), place.shift)
    other_elements = code.and_(old_byte, code.not_(own_bits))
    code.store(code.or_(other_elements, code.shl(value, place.shift)), place.address)


def _packed_place(code: Instructions, base: Value, position: Value, bits: int) -> _PackedPlace:
    bit_offset = code.mul(position, code.like(position, bits))
    shift = code.resize(code.and_(bit_offset, code.like(bit_offset, 7)), I8)
    byte_offset = code.lshr(bit_offset, code.like(bit_offset, 3))
    return _PackedPlace(code.element(base, byte_offset, I8), shift)


def joined(code: Instructions, parts: Sequence[Value]) -> Value:
    """Returns one vector with the lanes of several, whose count is a power of two."""
    while len(parts) > 1:
        parts = [code.shuffle(low, high, range(2 * width_of(low))) for low, high in zip(parts[::2], parts[1::2])]
    return parts[0]


def transposed(code: Instructions, square: Sequence[Value], side: int) -> list[Value]:
    """Transposes each part of `side` by `side` in a square of vectors, by swapping ever larger blocks."""
    rows = list(square)
    size = len(rows)
    block = 1
    while block < side:
        upper_lanes = [size + lane - block if lane & block else lane for lane in range(size)]
        lower_lanes = [size + lane if lane & block else lane + block for lane in range(size)]
        for upper in range(size):
            if not upper & block:
                pair = (rows[upper], rows[upper + block])
                rows[upper] = code.shuffle(*pair, upper_lanes)
                rows[upper + block] = code.shuffle(*pair, lower_lanes)
        block *= 2
    return rows
