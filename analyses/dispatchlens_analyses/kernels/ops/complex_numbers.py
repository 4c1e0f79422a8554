"""The complex dialect, as arithmetic on real and imaginary parts."""

import math
from collections.abc import Callable, Sequence

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.checks import expect_count, expect_type
from dispatchlens_analyses.kernels.elements import BOOLEAN, bits_of, from_bits, part_type
from dispatchlens_analyses.kernels.operands import OpReader
from dispatchlens_analyses.symbolic.building import build, compare, select
from dispatchlens_analyses.symbolic.nodes import Node, constant
from dispatchlens_analyses.symbolic.value_nodes import Complex
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.types import is_float

_UNARY = ("re", "im", "neg", "conj", "abs", "angle", "sign", "sqrt", "rsqrt")
_TRANSCENDENTAL = ("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "tanh")
_BINARY = ("add", "sub", "mul", "div", "pow", "eq", "neq")
_OPERAND_COUNTS = dict.fromkeys(_UNARY + _TRANSCENDENTAL, 1) | dict.fromkeys(_BINARY, 2)


class ComplexArithmetic:
    """Has a method for each op of the dialect, under the op's name. The real ops that it builds count as work."""

    def __init__(self, builder: KernelBuilder) -> None:
        self._real = builder.apply

    def apply(self, name: str, operands: Sequence[Node]) -> Node:
        """Returns the op of this name. Raises `MalformedError` if there is none, or the operands do not fit it."""
        if name not in _OPERAND_COUNTS:
            raise MalformedError(f"'{name}' is not a function of complex numbers")
        expect_count(operands, _OPERAND_COUNTS[name], "operands")
        element = operands[0].type
        if not is_float(part_type(element) or ""):
            raise MalformedError(f"{name} takes complex floats, not {element}")
        expect_type(operands[-1], element, "the second operand")
        method: Callable[..., Node] = getattr(self, name)
        return method(*operands)

    def re(self, value: Node) -> Node:
        return value.args[0]

    def im(self, value: Node) -> Node:
        return value.args[1]

    def add(self, left: Node, right: Node) -> Node:
        return self._part_by_part("addf", left, right)

    def sub(self, left: Node, right: Node) -> Node:
        return self._part_by_part("subf", left, right)

    def neg(self, value: Node) -> Node:
        return self._part_by_part("negf", value)

    def conj(self, value: Node) -> Node:
        return Complex(self.re(value), self._real("negf", self.im(value)))

    def mul(self, left: Node, right: Node) -> Node:
        # (a + bi)(c + di) = (ac - bd) + (ad + bc)i
        a, b = left.args
        c, d = right.args
        real = self._real("subf", self._real("mulf", a, c), self._real("mulf", b, d))
        imaginary = self._real("addf", self._real("mulf", a, d), self._real("mulf", b, c))
        return Complex(real, imaginary)

    def div(self, left: Node, right: Node) -> Node:
        # Dividing by the modulus twice keeps its square from overflowing.
        modulus = self.abs(right)
        direction = self._scaled("divf", right, modulus)
        quotient = self._scaled("divf", self.mul(left, self.conj(direction)), modulus)
        return _with_limits_of_division(quotient, left, modulus)

    def abs(self, value: Node) -> Node:
        return self._real("hypot", self.re(value), self.im(value))

    def angle(self, value: Node) -> Node:
        return self._real("atan2", self.im(value), self.re(value))

    def sign(self, value: Node) -> Node:
        modulus = self.abs(value)
        is_zero = compare("oeq", modulus, constant(0, modulus.type))
        return select(is_zero, value, self._scaled("divf", value, modulus))

    def exp(self, value: Node) -> Node:
        return self._from_polar(self._real("exp", self.re(value)), self.im(value))

    def expm1(self, value: Node) -> Node:
        return self.sub(self.exp(value), _constant_like(value, 1))

    def log(self, value: Node) -> Node:
        return Complex(self._real("log", self.abs(value)), self.angle(value))

    def log1p(self, value: Node) -> Node:
        return self.log(self.add(value, _constant_like(value, 1)))

    def sqrt(self, value: Node) -> Node:
        angle = self.angle(value)
        half_angle = self._real("mulf", angle, constant(0.5, angle.type))
        return self._from_polar(self._real("sqrt", self.abs(value)), half_angle)

    def rsqrt(self, value: Node) -> Node:
        return self.div(_constant_like(value, 1), self.sqrt(value))

    def pow(self, base: Node, exponent: Node) -> Node:
        # Zero has no logarithm, so its powers are a case of their own.
        zero = _constant_like(base, 0)
        power_of_zero = select(self.eq(exponent, zero), _constant_like(base, 1), zero)
        is_zero = self.eq(base, zero)
        return select(is_zero, power_of_zero, self.exp(self.mul(exponent, self.log(base))))

    def sin(self, value: Node) -> Node:
        # sin(a + bi) = sin a cosh b + i cos a sinh b
        return Complex(self._product_of("sin", "cosh", value), self._product_of("cos", "sinh", value))

    def cos(self, value: Node) -> Node:
        # cos(a + bi) = cos a cosh b - i sin a sinh b
        return self.conj(Complex(self._product_of("cos", "cosh", value), self._product_of("sin", "sinh", value)))

    def tan(self, value: Node) -> Node:
        return self.div(self.sin(value), self.cos(value))

    def tanh(self, value: Node) -> Node:
        # tanh z = -i tan iz
        turned = self.mul(_constant_like(value, 0, 1), value)
        return self.mul(_constant_like(value, 0, -1), self.tan(turned))

    def eq(self, left: Node, right: Node) -> Node:
        return build("andi", BOOLEAN, *_compared_parts("oeq", left, right))

    def neq(self, left: Node, right: Node) -> Node:
        return build("ori", BOOLEAN, *_compared_parts("une", left, right))

    def _part_by_part(self, name: str, *operands: Node) -> Node:
        real = self._real(name, *map(self.re, operands))
        imaginary = self._real(name, *map(self.im, operands))
        return Complex(real, imaginary)

    def _scaled(self, name: str, value: Node, factor: Node) -> Node:
        """Returns a value with both parts multiplied or divided by a real number."""
        return self._part_by_part(name, value, Complex(factor, factor))

    def _from_polar(self, modulus: Node, angle: Node) -> Node:
        direction = Complex(self._real("cos", angle), self._real("sin", angle))
        return self._scaled("mulf", direction, modulus)

    def _product_of(self, of_real: str, of_imaginary: str, value: Node) -> Node:
        """Returns one function of a value's real part times another of its imaginary part."""
        return self._real("mulf", self._real(of_real, self.re(value)), self._real(of_imaginary, self.im(value)))


def _with_limits_of_division(quotient: Node, dividend: Node, divisor_modulus: Node) -> Node:
    """Returns a quotient that is infinite where the divisor is zero, and zero where only the divisor is infinite."""
    element = divisor_modulus.type
    infinity = constant(math.inf, element)
    for limit, factor in ((constant(0, element), infinity), (infinity, constant(0, element))):
        scaled = Complex(*(build("mulf", element, part, factor) for part in dividend.args))
        quotient = select(compare("oeq", divisor_modulus, limit), scaled, quotient)
    return quotient


def _constant_like(value: Node, real: float, imaginary: float = 0) -> Node:
    part = value.args[0].type
    return Complex(constant(real, part), constant(imaginary, part))


def _compared_parts(predicate: str, left: Node, right: Node) -> list[Node]:
    return [compare(predicate, left_part, right_part) for left_part, right_part in zip(left.args, right.args)]


@lowers(*(f"complex.{name}" for name in _OPERAND_COUNTS))
def arithmetic(builder: KernelBuilder, op: OpReader) -> Node:
    return ComplexArithmetic(builder).apply(op.mnemonic, op.scalars("operand"))


@lowers("complex.create")
def create(builder: KernelBuilder, op: OpReader) -> Node:
    parts = op.scalars("part")
    expect_count(parts, 2, "parts")
    real, imaginary = parts
    if part_type(real.type):
        raise MalformedError("the parts of a complex number cannot be complex")
    expect_type(imaginary, real.type, "the imaginary part")
    return Complex(real, imaginary)


@lowers("complex.bitcast")
def bitcast(builder: KernelBuilder, op: OpReader) -> Node:
    return from_bits(bits_of(op.scalar("operand")), op.result_element())
