"""llvmlite's builder, with what works alike on scalars and vectors."""

import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from dispatchlens_grammar.values.types import bit_width, is_float
from dispatchlens_hal.compiler.target import Target

Value = Any
I1, I8, I16, I32, I64 = map(ir.IntType, (1, 8, 16, 32, 64))
F32, F64, POINTER, VOID = ir.FloatType(), ir.DoubleType(), ir.PointerType(), ir.VoidType()


def register_type(kind: str) -> Any:
    """Floats narrower than f32 are held as f32, rounded after each op."""
    return F64 if kind == "f64" else F32 if is_float(kind) else ir.IntType(bit_width(kind))


def width_of(value: Value) -> int:
    """0 for a scalar."""
    return int(value.type.count) if isinstance(value.type, ir.VectorType) else 0


def element_of(value: Value) -> Any:
    return value.type.element if width_of(value) else value.type


def vector_of(element: Any, width: int) -> Any:
    return ir.VectorType(element, width) if width else element


def _suffix(kind: Any) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{_suffix(kind.element)}"
    return {"float": "f32", "double": "f64", "half": "f16", "ptr": "p0"}.get(str(kind), str(kind))


class Literal(ir.Constant):  # type: ignore[misc]
    """A constant given as text. llvmlite's own would spell a splat out lane by lane."""

    def __init__(self, kind: Any, text: str) -> None:
        self.type, self.constant = kind, text

    def _get_reference(self) -> str:
        return str(self.constant)


class _Integers(ir.Constant):  # type: ignore[misc]
    """A constant vector that makes no object for each lane."""

    def __init__(self, kind: Any, values: Sequence[int]) -> None:
        self.type, self.constant = kind, _Listed(values)

    def _get_reference(self) -> str:
        element = str(self.type.element)
        return "<" + ", ".join(f"{element} {value}" for value in self.constant.values) + ">"


class _Listed:
    """llvmlite checks a shuffle's lanes by their `constant`; the greatest stands for all."""

    def __init__(self, values: Sequence[int]) -> None:
        self.values, self.constant = values, max(values)

    def __iter__(self) -> Iterator["_Listed"]:
        yield self


class Instructions(ir.IRBuilder):  # type: ignore[misc]
    def __init__(self, function: Any, target: Target) -> None:
        self._entry = ir.IRBuilder(function.append_basic_block())
        super().__init__(function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.block))
        self.target = target

    def number(self, kind: Any, value: float, width: int = 0) -> Value:
        if isinstance(kind, ir.IntType):
            text = (
                str((int(value) + (1 << kind.width - 1)) % (1 << kind.width) - (1 << kind.width - 1))
                if kind.width > 1
                else str(bool(value)).lower()
            )
        else:
            rounded = value if kind == F64 else struct.unpack("f", struct.pack("f", value))[0]
            text = "0x" + struct.pack(">d", rounded).hex()
        return Literal(vector_of(kind, width), f"splat ({kind} {text})" if width else text)

    def like(self, model: Value, value: float) -> Value:
        return self.number(element_of(model), value, width_of(model))

    def index(self, value: int) -> Value:
        return self.number(I64, value)

    def numbers(self, kind: Any, values: Sequence[int]) -> Value:
        return _Integers(ir.VectorType(kind, len(values)), values)

    def splat(self, value: Value, width: int) -> Value:
        if width_of(value) or not width:
            return value
        if isinstance(value, Literal):
            return Literal(ir.VectorType(value.type, width), f"splat ({value.type} {value.constant})")
        first = self.insert_element(ir.Constant(ir.VectorType(value.type, 1), ir.Undefined), value, I32(0))
        return self.shuffle(first, first, [0] * width)

    def shuffle(self, first: Value, second: Value, lanes: Sequence[int]) -> Value:
        return self.shuffle_vector(first, second, self.numbers(I32, lanes))

    def convert(self, how: str, value: Value, element: Any) -> Value:
        return getattr(self, how)(value, vector_of(element, width_of(value)))

    def resize(self, value: Value, element: Any, is_signed: bool = False) -> Value:
        return self.convert(
            "trunc" if element.width < element_of(value).width else "sext" if is_signed else "zext", value, element
        )

    def external(self, name: str, result: Any, *operands: Value) -> Value:
        function = self.module.globals.get(name) or ir.Function(
            self.module, ir.FunctionType(result, [each.type for each in operands]), name
        )
        return self.call(function, operands)

    def intrinsic(self, name: str, *operands: Value, result: Any = None, overloads: Sequence[Any] = ()) -> Value:
        """By default it is overloaded on, and gives, the type of its first operand."""
        suffixes = ".".join(map(_suffix, overloads or [operands[0].type]))
        return self.external(f"llvm.{name}.{suffixes}", result or operands[0].type, *operands)

    def multiply_add(self, left: Value, right: Value, addend: Value) -> Value:
        return self.intrinsic("fmuladd", left, right, addend)

    def by_lane(self, function: Callable[..., Value], *operands: Value) -> Value:
        """Applies a scalar function in a loop over the lanes."""
        width = width_of(operands[0])
        if not width:
            return function(*operands)
        slots = [self.slot(each.type) for each in operands]
        for slot, operand in zip(slots, operands):
            self.store(operand, slot)
        with self.counting(self.index(0), self.index(width)) as lane:
            places = [self.element(slot, lane, element_of(each)) for slot, each in zip(slots, operands)]
            self.store(
                function(*(self.load(place, typ=element_of(each)) for place, each in zip(places, operands))), places[0]
            )
        return self.load(slots[0], typ=operands[0].type)

    def any_lane(self, condition: Value) -> Value:
        return self.intrinsic("vector.reduce.or", condition, result=I1) if width_of(condition) else condition

    def slot(self, kind: Any, count: int | None = None) -> Value:
        """Stack memory, reserved once for the function."""
        slot = self._entry.alloca(kind, count)
        slot.type = POINTER
        return slot

    def element(self, base: Value, position: Value, kind: Any) -> Value:
        place = self.gep(base, [position], source_etype=kind)
        place.type = vector_of(POINTER, width_of(position))
        return place

    @contextlib.contextmanager
    def counting(self, start: Value, end: Value, step: int = 1) -> Iterator[Value]:
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        self.cbranch(self.icmp_signed("<", start, end), body, after)
        self.position_at_end(body)
        counter = self.phi(I64)
        counter.add_incoming(start, before)
        yield counter
        following = self.add(counter, self.index(step), flags=("nsw",))
        counter.add_incoming(following, self.block)
        self.cbranch(self.icmp_signed("<", following, end), body, after)
        self.position_at_end(after)
