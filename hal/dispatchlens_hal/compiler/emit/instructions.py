"""Extends llvmlite's builder with instructions that work alike on scalars and vectors.

Throughout the emitter, a `width` is a count of lanes, where 0 means a scalar. A `kind` is the name of an MLIR type.
"""

import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from llvmlite import ir

from dispatchlens_grammar.values.types import bit_width, is_float
from dispatchlens_hal.compiler.target import Target

Value: TypeAlias = ir.Value
LlvmType: TypeAlias = ir.Type

I1 = ir.IntType(1)
I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
F32 = ir.FloatType()
F64 = ir.DoubleType()
POINTER = ir.PointerType()
VOID = ir.VoidType()

_INTRINSIC_SUFFIXES = {"float": "f32", "double": "f64", "half": "f16", "ptr": "p0"}


def register_type(kind: str) -> LlvmType:
    """Returns the type that values of a kind are computed in. Narrow floats are held as f32."""
    if kind == "f64":
        return F64
    return F32 if is_float(kind) else ir.IntType(bit_width(kind))


def width_of(value: Value) -> int:
    """Returns the lanes of a vector, or 0 for a scalar."""
    return int(value.type.count) if isinstance(value.type, ir.VectorType) else 0


def element_of(value: Value) -> LlvmType:
    """Returns the type of one lane, or of the value itself if it is a scalar."""
    return value.type.element if width_of(value) else value.type


def vector_of(element: LlvmType, width: int) -> LlvmType:
    """Returns the type of a vector, or the element's own if `width` is 0."""
    return ir.VectorType(element, width) if width else element


def _intrinsic_suffix(overload: LlvmType) -> str:
    if isinstance(overload, ir.VectorType):
        return f"v{overload.count}{_intrinsic_suffix(overload.element)}"
    return _INTRINSIC_SUFFIXES.get(str(overload), str(overload))


def _integer_text(value: int, bits: int) -> str:
    if bits == 1:
        return "true" if value else "false"
    half_range = 1 << (bits - 1)
    wrapped_to_signed = (value + half_range) % (2 * half_range) - half_range
    return str(wrapped_to_signed)


def _float_text(value: float, element: LlvmType) -> str:
    """Returns the bits of a double in hexadecimal, which is how LLVM writes an f32 too."""
    if element != F64:
        (value,) = struct.unpack("f", struct.pack("f", value))
    return "0x" + struct.pack(">d", value).hex()


class Literal(ir.Constant):  # type: ignore[misc]
    """A constant that is given as text. llvmlite's own would spell a splat out lane by lane."""

    def __init__(self, llvm_type: LlvmType, text: str) -> None:
        self.type = llvm_type
        self.constant = text

    def _get_reference(self) -> str:
        return str(self.constant)


class _IntegerVector(ir.Constant):  # type: ignore[misc]
    """A constant vector that makes no object for each lane."""

    def __init__(self, element: LlvmType, values: Sequence[int]) -> None:
        self.type = ir.VectorType(element, len(values))
        self._values = values
        # llvmlite checks the range of a shuffle's lanes through this. The greatest stands for all.
        self.constant = [ir.Constant(element, max(values))]

    def _get_reference(self) -> str:
        element = str(self.type.element)
        return "<" + ", ".join(f"{element} {value}" for value in self._values) + ">"


class Instructions(ir.IRBuilder):  # type: ignore[misc]
    """Appends instructions to one function. Its first block is kept for stack slots."""

    def __init__(self, function: Value, target: Target) -> None:
        self._entry = ir.IRBuilder(function.append_basic_block())
        super().__init__(function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.block))
        self.target = target

    def number(self, element: LlvmType, value: float, width: int = 0) -> Value:
        """Returns a constant, in each lane if `width` is not 0."""
        if isinstance(element, ir.IntType):
            text = _integer_text(int(value), element.width)
        else:
            text = _float_text(value, element)
        return Literal(vector_of(element, width), f"splat ({element} {text})" if width else text)

    def like(self, model: Value, value: float) -> Value:
        """Returns a constant of the same type as `model`."""
        return self.number(element_of(model), value, width_of(model))

    def index(self, value: int) -> Value:
        """Returns a 64-bit constant."""
        return self.number(I64, value)

    def numbers(self, element: LlvmType, values: Sequence[int]) -> Value:
        """Returns a constant vector with one of the integers in each lane."""
        return _IntegerVector(element, values)

    def splat(self, value: Value, width: int) -> Value:
        """Returns a scalar in each of `width` lanes. A vector, or any value if `width` is 0, stays as it is."""
        if width_of(value) or not width:
            return value
        if isinstance(value, Literal):
            return Literal(ir.VectorType(value.type, width), f"splat ({value.type} {value.constant})")
        one_lane = self.insert_element(ir.Constant(ir.VectorType(value.type, 1), ir.Undefined), value, I32(0))
        return self.shuffle(one_lane, one_lane, [0] * width)

    def shuffle(self, first: Value, second: Value, lanes: Sequence[int]) -> Value:
        """Returns the chosen lanes of two vectors, where those of `second` are numbered after those of `first`."""
        return self.shuffle_vector(first, second, self.numbers(I32, lanes))

    def convert(self, instruction: str, value: Value, element: LlvmType) -> Value:
        """Converts each lane to another type with a cast such as `bitcast` or `fpext`."""
        return getattr(self, instruction)(value, vector_of(element, width_of(value)))

    def resize(self, value: Value, element: LlvmType, is_signed: bool = False) -> Value:
        """Cuts or extends each lane to another integer type."""
        if element.width < element_of(value).width:
            return self.convert("trunc", value, element)
        return self.convert("sext" if is_signed else "zext", value, element)

    def declared(self, name: str, function_type: LlvmType) -> Value:
        """Returns an outside function, which is declared on its first use."""
        return self.module.globals.get(name) or ir.Function(self.module, function_type, name)

    def external(self, name: str, result: LlvmType, *operands: Value) -> Value:
        """Calls an outside function."""
        function_type = ir.FunctionType(result, [operand.type for operand in operands])
        return self.call(self.declared(name, function_type), operands)

    def intrinsic(
        self, name: str, *operands: Value, result: LlvmType = None, overloads: Sequence[LlvmType] = ()
    ) -> Value:
        """Calls `llvm.<name>`. By default it is overloaded on, and gives, the type of its first operand."""
        suffixes = ".".join(map(_intrinsic_suffix, overloads or [operands[0].type]))
        return self.external(f"llvm.{name}.{suffixes}", result or operands[0].type, *operands)

    def multiply_add(self, left: Value, right: Value, addend: Value) -> Value:
        """Returns `left * right + addend`, fused where the processor can."""
        return self.intrinsic("fmuladd", left, right, addend)

    def by_lane(self, function: Callable[..., Value], *operands: Value) -> Value:
        """Applies a scalar function in a loop over the lanes. Its result has the type of its first operand."""
        width = width_of(operands[0])
        if not width:
            return function(*operands)
        slots = [self.slot(operand.type) for operand in operands]
        for slot, operand in zip(slots, operands):
            self.store(operand, slot)
        elements = [element_of(operand) for operand in operands]
        with self.counting(self.index(0), self.index(width)) as lane:
            addresses = [self.element(slot, lane, element) for slot, element in zip(slots, elements)]
            scalars = [self.load(address, typ=element) for address, element in zip(addresses, elements)]
            self.store(function(*scalars), addresses[0])
        return self.load(slots[0], typ=operands[0].type)

    def any_lane(self, condition: Value) -> Value:
        """Returns whether a condition holds in at least one lane."""
        return self.intrinsic("vector.reduce.or", condition, result=I1) if width_of(condition) else condition

    def slot(self, llvm_type: LlvmType, count: int | None = None) -> Value:
        """Returns the address of stack memory, which is reserved once for the whole function."""
        slot = self._entry.alloca(llvm_type, count)
        slot.type = POINTER
        return slot

    def element(self, base: Value, position: Value, element: LlvmType) -> Value:
        """Returns the address of an array's element, or a vector of addresses for a vector of positions."""
        address = self.gep(base, [position], source_etype=element)
        address.type = vector_of(POINTER, width_of(position))
        return address

    def word(self, base: Value, position: int) -> Value:
        """Returns the address of an element of an array of 64-bit words."""
        return self.element(base, self.index(position), I64)

    @contextlib.contextmanager
    def counting(self, start: Value, end: Value, step: int = 1) -> Iterator[Value]:
        """Opens a loop from `start` up to `end`, and gives its counter."""
        before = self.block
        body = self.append_basic_block()
        after = self.append_basic_block()
        self.cbranch(self.icmp_signed("<", start, end), body, after)
        self.position_at_end(body)
        counter = self.phi(I64)
        counter.add_incoming(start, before)
        yield counter
        following = self.add(counter, self.index(step), flags=("nsw",))
        counter.add_incoming(following, self.block)
        self.cbranch(self.icmp_signed("<", following, end), body, after)
        self.position_at_end(after)
