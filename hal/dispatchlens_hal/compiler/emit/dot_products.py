"""Emits the ops that add several products of narrow elements to each 32-bit lane."""

from llvmlite import ir

from dispatchlens_hal.compiler.dot_products import DOT_OPS, DotInstruction, DotOp, dot_instruction
from dispatchlens_hal.compiler.emit.instructions import F32, I32, Instructions, Value, element_of, width_of
from dispatchlens_hal.compiler.target import LANE_BITS


class _Bfloat(ir.HalfType):  # type: ignore[misc]
    """llvmlite lacks this type."""

    def __str__(self) -> str:
        return "bfloat"


_Bfloat._create_instance()


def dot(op: str, code: Instructions, left: Value, right: Value, addend: Value) -> Value:
    """Returns one of `DOT_OPS`, by the processor's instruction if it has one for this many lanes."""
    instruction = dot_instruction(code.target, op, "f32" if element_of(addend) == F32 else "i32", width_of(addend))
    if instruction is None:
        return _by_field(code, DOT_OPS[op], left, right, addend)
    return _by_register(code, instruction, left, right, addend)


def _by_register(code: Instructions, instruction: DotInstruction, left: Value, right: Value, addend: Value) -> Value:
    """Applies an instruction to each register of vectors that may take several."""
    width = width_of(addend)
    if width * LANE_BITS > 8 * instruction.vector_bytes:
        low, high = (
            _by_register(code, instruction, *(code.shuffle(vector, vector, half) for vector in (left, right, addend)))
            for half in (range(width // 2), range(width // 2, width))
        )
        return code.shuffle(low, high, range(width))
    count = DOT_OPS[instruction.op].products
    field = _Bfloat() if instruction.addend == "f32" else ir.IntType(LANE_BITS // count)
    factors = [code.bitcast(words, ir.VectorType(field, count * width)) for words in (left, right)]
    name = f"llvm.{instruction.intrinsic}"
    if instruction.accumulates:
        return code.external(name, addend.type, addend, *factors)
    return code.add(code.external(name, addend.type, *factors), addend)


def _by_field(code: Instructions, op: DotOp, left: Value, right: Value, addend: Value) -> Value:
    bits = LANE_BITS // op.products

    def field(words: Value, shift: int, is_signed: bool) -> Value:
        return code.resize(code.resize(code.lshr(words, code.like(words, shift)), ir.IntType(bits)), I32, is_signed)

    def bfloat(words: Value, shift: int) -> Value:
        return code.convert("bitcast", code.shl(field(words, shift, is_signed=False), code.like(words, bits)), F32)

    for shift in range(0, LANE_BITS, bits):
        if element_of(addend) == F32:
            addend = code.multiply_add(bfloat(left, shift), bfloat(right, shift), addend)
        else:
            product = code.mul(field(left, shift, op.is_left_signed), field(right, shift, op.is_right_signed))
            addend = code.add(addend, product)
    return addend
