"""arith and math: on scalars, and element by element on tensors."""

import functools
import math
from collections.abc import Callable, Sequence

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_analyses.kernels.elements import BOOLEAN, cast, checked_select
from dispatchlens_analyses.kernels.operands import OpReader
from dispatchlens_analyses.kernels.signatures import ARITH, CASTS, MATH
from dispatchlens_analyses.kernels.tensors import Data, Tensor, element_at, tensor_of
from dispatchlens_analyses.symbolic.arithmetic import predicate_name
from dispatchlens_analyses.symbolic.building import build, compare
from dispatchlens_analyses.symbolic.nodes import Constant, Index, Node, constant, product
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.types import bit_width, is_float

_SCALE_TYPE = "f8E8M0FNU"
_MULTIPLIED_EXPONENTS = range(1, 9)  # For these, a few products are faster than the C library's `pow`.
_LEAST_NORMAL = {"f64": 2.0**-1022, "f32": 2.0**-126, "f16": 2.0**-14}
_PREDICATES_WITH_INFINITY = {"math.isnan": "uno", "math.isinf": "oeq", "math.isfinite": "olt"}


def elementwise(builder: KernelBuilder, operands: Sequence[Data], function: Callable[..., Node]) -> Data:
    """Applies a function of scalars to each element of the operands. A scalar among tensors is used for every one."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    if not tensors:
        return function(*operands)
    shape = tensors[0].shape
    for tensor in tensors[1:]:
        _expect_same_shape(shape, tensor.shape)

    def element(indices: Sequence[Index]) -> Node:
        return function(*(element_at(operand, indices) for operand in operands))

    with builder.context.repeated(product(shape)):
        return tensor_of(shape, element)


def _expect_same_shape(first: Sequence[Index], second: Sequence[Index]) -> None:
    for size, other_size in zip(first, second):
        if isinstance(size, int) and isinstance(other_size, int) and size != other_size:
            raise MalformedError(f"a dimension has the size {size} in one operand, and {other_size} in another")


def _operands(op: OpReader, count: int, *other_fields: str) -> list[Data]:
    """Returns an op's `operand` field and then its other fields, which must hold `count` values in all."""
    operands = op.data("operand", *other_fields)
    expect_count(operands, count, "operands")
    return operands


@lowers(*(f"arith.{name}" for name in ARITH), *(f"math.{name}" for name in MATH))
def same_type(builder: KernelBuilder, op: OpReader) -> Data:
    return elementwise(builder, op.data("operand"), functools.partial(builder.apply, op.mnemonic))


@lowers(*(f"arith.{name}" for name in CASTS))
def conversion(builder: KernelBuilder, op: OpReader) -> Data:
    convert = functools.partial(builder.convert, op.mnemonic, op.result_element())
    return elementwise(builder, op.data("operand"), convert)


@lowers("arith.scaling_extf", "arith.scaling_truncf")
def scaling_conversion(builder: KernelBuilder, op: OpReader) -> Data:
    """Widens a value and multiplies it by a power of two, or divides it by one and narrows it."""
    result_type = op.result_element()
    is_widening = op.name == "arith.scaling_extf"

    def scaled(value: Node, scale: Node) -> Node:
        wide_type = result_type if is_widening else value.type
        wide_value = cast(value, wide_type)
        power_of_two = cast(cast(scale, _SCALE_TYPE), wide_type)
        result = builder.apply("mulf" if is_widening else "divf", wide_value, power_of_two)
        return cast(result, result_type)

    return elementwise(builder, _operands(op, 2, "scale"), scaled)


@lowers("arith.cmpi", "arith.cmpf")
def comparison(builder: KernelBuilder, op: OpReader) -> Data:
    predicate = predicate_name(op.mnemonic, op.view.word("predicate") or "")
    return elementwise(builder, op.data("operand"), functools.partial(builder.compare, op.mnemonic, predicate))


@lowers("arith.select")
def selection(builder: KernelBuilder, op: OpReader) -> Data:
    operands = op.data("condition", "operand")
    expect_count(operands, 3, "operands")
    return elementwise(builder, operands, checked_select)


@lowers("math.fpowi", "math.powf")
def power(builder: KernelBuilder, op: OpReader) -> Data:
    def raised(base: Node, exponent: Node) -> Node:
        if not isinstance(exponent, Constant) or exponent.value not in _MULTIPLIED_EXPONENTS:
            # A narrower float might round an integer exponent, and so lose whether it is odd.
            wide_type = "f64" if op.name == "math.fpowi" and is_float(base.type) else base.type
            return cast(builder.apply("powf", cast(base, wide_type), cast(exponent, wide_type)), base.type)
        result = base
        with builder.context.uncounted():
            for _ in range(int(exponent.value) - 1):
                result = builder.apply("mulf", result, base)
        builder.context.count_work(1)
        return result

    return elementwise(builder, _operands(op, 2, "exponent"), raised)


@lowers("math.isnan", "math.isinf", "math.isfinite", "math.isnormal")
def classification(builder: KernelBuilder, op: OpReader) -> Data:
    def is_in_class(value: Node) -> Node:
        magnitude = builder.apply("absf", value)
        infinity = constant(math.inf, value.type)
        if op.name != "math.isnormal":
            return compare(_PREDICATES_WITH_INFINITY[op.name], magnitude, infinity)
        least_normal = constant(_LEAST_NORMAL.get(value.type, _LEAST_NORMAL["f32"]), value.type)
        is_finite = compare("olt", magnitude, infinity)
        return build("andi", BOOLEAN, is_finite, compare("oge", magnitude, least_normal))

    return elementwise(builder, _operands(op, 1), is_in_class)


@lowers("math.clampf")
def clamp(builder: KernelBuilder, op: OpReader) -> Data:
    def clamped(value: Node, low: Node, high: Node) -> Node:
        return builder.apply("maximumf", builder.apply("minimumf", value, high), low)

    return elementwise(builder, _operands(op, 3), clamped)


@lowers("math.sincos")
def sine_and_cosine(builder: KernelBuilder, op: OpReader) -> list[Data]:
    operands = op.data("operand")
    sine = elementwise(builder, operands, functools.partial(builder.apply, "sin"))
    cosine = elementwise(builder, operands, functools.partial(builder.apply, "cos"))
    return [sine, cosine]


@lowers("arith.addui_extended")
def sum_and_carry(builder: KernelBuilder, op: OpReader) -> list[Data]:
    def carry(left: Node, right: Node) -> Node:
        return compare("ult", build("addi", left.type, left, right), left)

    operands = _operands(op, 2)
    wrapped_sum = elementwise(builder, operands, functools.partial(builder.apply, "addi"))
    return [wrapped_sum, elementwise(builder, operands, carry)]


@lowers("arith.mului_extended", "arith.mulsi_extended")
def product_halves(builder: KernelBuilder, op: OpReader) -> list[Data]:
    is_signed = op.name == "arith.mulsi_extended"

    def high_half(left: Node, right: Node) -> Node:
        width = bit_width(left.type)
        wide_type = f"i{2 * width}"
        whole = build("muli", wide_type, cast(left, wide_type, is_signed), cast(right, wide_type, is_signed))
        return cast(build("shrui", wide_type, whole, constant(width, wide_type)), left.type)

    operands = _operands(op, 2)
    low_half = elementwise(builder, operands, functools.partial(builder.apply, "muli"))
    return [low_half, elementwise(builder, operands, high_half)]
