"""Loads and stores: contiguous, strided or scattered, with or without a mask."""

from typing import Any

from llvmlite import ir

from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.emit import narrow_floats
from dispatchlens_hal.compiler.emit.instructions import (
    I1,
    I8,
    I32,
    POINTER,
    VOID,
    Instructions,
    Value,
    element_of,
    register_type,
    vector_of,
    width_of,
)


def storage_type(kind: str) -> Any:
    return register_type(kind) if kind in ("f32", "f64") else ir.IntType(max(storage_bits(kind), 8))


def from_storage(code: Instructions, value: Value, kind: str) -> Value:
    if narrow_floats.is_narrow(kind):
        return narrow_floats.decode(code, value, kind)
    return value if kind in ("f32", "f64") else code.resize(value, register_type(kind))


def to_storage(code: Instructions, value: Value, kind: str) -> Value:
    if narrow_floats.is_narrow(kind):
        value = narrow_floats.encode(code, value, kind)
    return value if kind in ("f32", "f64") else code.resize(value, storage_type(kind))


def _all_lanes(code: Instructions, mask: Value | None, width: int) -> Value:
    return code.number(I1, 1, width) if mask is None else mask


def load_run(code: Instructions, place: Value, element: Any, width: int, mask: Value | None) -> Value:
    kind = vector_of(element, width)
    if mask is None or not width:
        return code.load(place, typ=kind, align=1)
    return code.intrinsic(
        "masked.load", place, I32(1), mask, code.number(element, 0, width), result=kind, overloads=[kind, POINTER]
    )


def load_strided(code: Instructions, place: Value, element: Any, width: int, mask: Value | None, stride: int) -> Value:
    """Loads the whole stretch and picks from it. The mask keeps it from reading past the last element."""
    if mask is None:
        wanted = code.numbers(I1, [int(lane <= (width - 1) * stride) for lane in range(width * stride)])
    else:
        wanted = code.shuffle(
            mask, code.like(mask, 0), [width if lane % stride else lane // stride for lane in range(width * stride)]
        )
    stretch = load_run(code, place, element, width * stride, wanted)
    return code.shuffle(stretch, stretch, range(0, width * stride, stride))


def gather(code: Instructions, places: Value, element: Any, mask: Value | None) -> Value:
    width = width_of(places)
    kind, lanes = vector_of(element, width), _all_lanes(code, mask, width)
    return code.intrinsic(
        "masked.gather",
        places,
        I32(1),
        lanes,
        code.number(element, 0, width),
        result=kind,
        overloads=[kind, places.type],
    )


def store_run(code: Instructions, value: Value, place: Value, mask: Value | None) -> None:
    if mask is None or not width_of(value):
        code.store(value, place, align=1)
    else:
        code.intrinsic("masked.store", value, place, I32(1), mask, result=VOID, overloads=[value.type, POINTER])


def scatter(code: Instructions, value: Value, places: Value, mask: Value | None) -> None:
    lanes = _all_lanes(code, mask, width_of(value))
    code.intrinsic("masked.scatter", value, places, I32(1), lanes, result=VOID, overloads=[value.type, places.type])


def load_packed(code: Instructions, base: Value, position: Value, bits: int, mask: Value | None) -> Value:
    """Elements narrower than a byte, the first one lowest. They come back in the low bits of a byte."""
    places, shift = _packed_place(code, base, position, bits)
    return code.lshr(gather(code, places, I8, mask) if width_of(position) else code.load(places, typ=I8), shift)


def load_packed_run(
    code: Instructions, base: Value, position: Value, bits: int, width: int, mask: Value | None
) -> Value:
    """The same for a run that starts on a byte. Whole words are broadcast as they are loaded, and need no shuffle."""
    unit = I32 if mask is None and width * bits % 32 == 0 else I8
    share = unit.width // bits
    byte_mask = None if mask is None else code.shuffle(mask, mask, range(0, width, share))
    data = code.resize(
        load_run(code, _packed_place(code, base, position, bits)[0], unit, width // share, byte_mask), I32
    )
    spread = code.shuffle(data, data, [lane // share for lane in range(width)])
    return code.resize(code.lshr(spread, code.numbers(I32, [lane % share * bits for lane in range(width)])), I8)


def store_packed(code: Instructions, value: Value, base: Value, position: Value, bits: int) -> None:
    place, shift = _packed_place(code, base, position, bits)
    others = code.and_(code.load(place, typ=I8), code.not_(code.shl(I8((1 << bits) - 1), shift)))
    code.store(code.or_(others, code.shl(value, shift)), place)


def _packed_place(code: Instructions, base: Value, position: Value, bits: int) -> tuple[Value, Value]:
    offset = code.mul(position, code.like(position, bits))
    shift = code.resize(code.and_(offset, code.like(offset, 7)), I8)
    return code.element(base, code.lshr(offset, code.like(offset, 3)), I8), shift


def transposed(code: Instructions, rows: list[Value]) -> list[Value]:
    """Swaps ever larger blocks across the diagonal of a square."""
    size, block = len(rows), 1
    rows = list(rows)
    while block < size:
        for upper in (row for row in range(size) if not row & block):
            first, second = rows[upper], rows[upper + block]
            rows[upper] = code.shuffle(
                first, second, [size + lane - block if lane & block else lane for lane in range(size)]
            )
            rows[upper + block] = code.shuffle(
                first, second, [size + lane if lane & block else lane + block for lane in range(size)]
            )
        block *= 2
    return rows


def byte_count(value: Value) -> int:
    """Of one lane."""
    return {"float": 4, "double": 8}.get(str(element_of(value))) or int(element_of(value).width) // 8
