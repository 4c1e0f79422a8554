"""The ops that add several products of narrow elements to each 32-bit lane."""

from collections.abc import Callable

from llvmlite import ir

from dispatchlens_hal.compiler.emit.instructions import (
    F32,
    I8,
    I16,
    I32,
    Instructions,
    LlvmType,
    Value,
    element_of,
    width_of,
)
from dispatchlens_hal.compiler.target import LANE_BITS

# x86's instruction that adds two products of 16-bit integers, by its lanes.
_PMADDWD = {16: "llvm.x86.avx512.pmaddw.d.512", 8: "llvm.x86.avx2.pmadd.wd", 4: "llvm.x86.sse2.pmadd.wd"}


class _Bfloat(ir.HalfType):  # type: ignore[misc]
    """llvmlite lacks this type."""

    def __str__(self) -> str:
        return "bfloat"


_Bfloat._create_instance()


def dot2(code: Instructions, left: Value, right: Value, addend: Value) -> Value:
    """Adds to each lane the two products of the 16-bit integers, or for a float `addend` the bf16s, that it holds."""
    if element_of(addend) == F32:
        return _by_register(code, _bf16_pairs, left, right, addend)
    if code.target.is_x86 and width_of(left) >= code.target.lanes:
        return _by_register(code, _integer_pairs, left, right, addend)
    return _by_field(code, left, right, addend, I16, is_left_signed=True)


def dot4(code: Instructions, unsigned: Value, signed: Value, addend: Value) -> Value:
    """Adds to each lane the four products of the bytes that `unsigned` and `signed` hold there."""
    if code.target.multiplies_bytes and width_of(unsigned) >= code.target.lanes:
        return _by_register(code, _bytes, unsigned, signed, addend)
    return _by_field(code, unsigned, signed, addend, I8, is_left_signed=False)


def _bf16_pairs(code: Instructions, left: Value, right: Value, addend: Value) -> Value:
    factors = _split(code, _Bfloat(), 2, left, right)
    return code.external(f"llvm.x86.avx512bf16.dpbf16ps.{_bits(addend)}", addend.type, addend, *factors)


def _integer_pairs(code: Instructions, left: Value, right: Value, addend: Value) -> Value:
    return code.add(code.external(_PMADDWD[width_of(left)], left.type, *_split(code, I16, 2, left, right)), addend)


def _bytes(code: Instructions, unsigned: Value, signed: Value, addend: Value) -> Value:
    factors = _split(code, I8, 4, unsigned, signed)
    return code.external(f"llvm.x86.avx512.vpdpbusd.{_bits(addend)}", addend.type, addend, *factors)


def _bits(vector: Value) -> int:
    return LANE_BITS * width_of(vector)


def _split(code: Instructions, element: LlvmType, count: int, *vectors: Value) -> list[Value]:
    return [code.bitcast(vector, ir.VectorType(element, count * width_of(vector))) for vector in vectors]


def _by_register(code: Instructions, instruction: Callable[..., Value], *operands: Value) -> Value:
    """Applies an instruction to each register of vectors that may take several."""
    width = width_of(operands[0])
    if width <= code.target.lanes:
        return instruction(code, *operands)
    halves = (range(width // 2), range(width // 2, width))
    low, high = (
        _by_register(code, instruction, *(code.shuffle(operand, operand, lanes) for operand in operands))
        for lanes in halves
    )
    return code.shuffle(low, high, range(width))


def _by_field(
    code: Instructions, left: Value, right: Value, addend: Value, field: LlvmType, is_left_signed: bool
) -> Value:
    def widened(word: Value, shift: int, is_signed: bool) -> Value:
        return code.resize(code.resize(code.lshr(word, code.like(word, shift)), field), I32, is_signed)

    for shift in range(0, LANE_BITS, field.width):
        addend = code.add(addend, code.mul(widened(left, shift, is_left_signed), widened(right, shift, True)))
    return addend
