"""The complex dialect, as arithmetic on real and imaginary parts."""

from collections.abc import Callable
from typing import Any

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.ops.scalar import apply, cast
from dispatchlens_analyses.symbolic.building import build, compare, select
from dispatchlens_analyses.symbolic.nodes import Node, constant, node
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import bit_width


class ComplexArithmetic:
    """A method for each op, under the op's name."""

    def __init__(self, builder: KernelBuilder) -> None:
        self._builder = builder

    def create(self, real: Node, imaginary: Node) -> Node:
        return node("complex", f"complex<{real.type}>", (real, imaginary))

    def re(self, value: Node) -> Node:
        return value.args[0]

    def im(self, value: Node) -> Node:
        return value.args[1]

    def add(self, left: Node, right: Node) -> Node:
        return self.create(*(self._real("addf", *pair) for pair in zip(left.args, right.args)))

    def sub(self, left: Node, right: Node) -> Node:
        return self.create(*(self._real("subf", *pair) for pair in zip(left.args, right.args)))

    def neg(self, value: Node) -> Node:
        return self.create(*(self._real("negf", part) for part in value.args))

    def conj(self, value: Node) -> Node:
        return self.create(value.args[0], self._real("negf", value.args[1]))

    def mul(self, left: Node, right: Node) -> Node:
        (a, b), (c, d), real = left.args, right.args, self._real
        return self.create(
            real("subf", real("mulf", a, c), real("mulf", b, d)), real("addf", real("mulf", a, d), real("mulf", b, c))
        )

    def div(self, left: Node, right: Node) -> Node:
        # Dividing by the modulus twice keeps its square from overflowing.
        modulus = self.abs(right)
        return self._scaled("divf", self.mul(left, self.conj(self._scaled("divf", right, modulus))), modulus)

    def abs(self, value: Node) -> Node:
        return self._real("hypot", *value.args)

    def angle(self, value: Node) -> Node:
        return self._real("atan2", value.args[1], value.args[0])

    def sign(self, value: Node) -> Node:
        modulus = self.abs(value)
        return select(compare("oeq", modulus, constant(0, modulus.type)), value, self._scaled("divf", value, modulus))

    def exp(self, value: Node) -> Node:
        return self._polar(self._real("exp", value.args[0]), value.args[1])

    def expm1(self, value: Node) -> Node:
        return self.sub(self.exp(value), self._number(1, 0, value))

    def log(self, value: Node) -> Node:
        return self.create(self._real("log", self.abs(value)), self.angle(value))

    def log1p(self, value: Node) -> Node:
        return self.log(self.add(value, self._number(1, 0, value)))

    def sqrt(self, value: Node) -> Node:
        half = self._real("mulf", self.angle(value), constant(0.5, value.args[0].type))
        return self._polar(self._real("sqrt", self.abs(value)), half)

    def rsqrt(self, value: Node) -> Node:
        return self.div(self._number(1, 0, value), self.sqrt(value))

    def pow(self, base: Node, exponent: Node) -> Node:
        zero = self._number(0, 0, base)
        of_zero = select(self.eq(exponent, zero), self._number(1, 0, base), zero)
        return select(self.eq(base, zero), of_zero, self.exp(self.mul(exponent, self.log(base))))

    def sin(self, value: Node) -> Node:
        return self.create(self._mixed("sin", "cosh", value), self._mixed("cos", "sinh", value))

    def cos(self, value: Node) -> Node:
        return self.conj(self.create(self._mixed("cos", "cosh", value), self._mixed("sin", "sinh", value)))

    def tan(self, value: Node) -> Node:
        return self.div(self.sin(value), self.cos(value))

    def tanh(self, value: Node) -> Node:
        return self.mul(self._number(0, -1, value), self.tan(self.mul(self._number(0, 1, value), value)))

    def eq(self, left: Node, right: Node) -> Node:
        return build("andi", "i1", *(compare("oeq", *pair) for pair in zip(left.args, right.args)))

    def neq(self, left: Node, right: Node) -> Node:
        return build("ori", "i1", *(compare("une", *pair) for pair in zip(left.args, right.args)))

    def _real(self, name: str, *operands: Node) -> Node:
        return apply(self._builder, name, *operands)

    def _number(self, real: float, imaginary: float, like: Node) -> Node:
        return self.create(constant(real, like.args[0].type), constant(imaginary, like.args[0].type))

    def _scaled(self, name: str, value: Node, factor: Node) -> Node:
        return self.create(*(self._real(name, part, factor) for part in value.args))

    def _polar(self, modulus: Node, angle: Node) -> Node:
        return self._scaled("mulf", self.create(self._real("cos", angle), self._real("sin", angle)), modulus)

    def _mixed(self, of_real: str, of_imaginary: str, value: Node) -> Node:
        return self._real("mulf", self._real(of_real, value.args[0]), self._real(of_imaginary, value.args[1]))


@lowers(*(f"complex.{name}" for name in vars(ComplexArithmetic) if name[0] != "_"))
def arithmetic(builder: KernelBuilder, op: Op) -> Any:
    function: Callable[..., Node] = getattr(ComplexArithmetic(builder), op.name.removeprefix("complex."))
    return function(*builder.fields("operand"), *builder.fields("part"))


@lowers("complex.bitcast")
def bitcast(builder: KernelBuilder, op: Op) -> Any:
    value, kind = builder.field("operand"), op.view.result_types[0]
    bits = bit_width(kind)
    whole, half, shift = f"i{bits}", f"i{bits // 2}", constant(bits // 2, f"i{bits}")
    if value.op == "complex":
        low, high = (cast(build("bitcast", half, part), whole, is_signed=False) for part in value.args)
        return build("bitcast", kind, build("ori", whole, low, build("shli", whole, high, shift)))
    word = build("bitcast", whole, value)
    halves = (cast(each, half) for each in (word, build("shrui", whole, word, shift)))
    return node("complex", kind, tuple(build("bitcast", kind[8:-1], each) for each in halves))
