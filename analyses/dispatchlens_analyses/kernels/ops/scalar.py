"""arith, math and affine: on scalars, and element by element on tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.ir import delinearize, linearize
from dispatchlens_analyses.kernels.tensors import Tensor, buffer_for, from_parts, part_type, places_in, tensor_of
from dispatchlens_analyses.symbolic.arithmetic import CASTS, predicate_name
from dispatchlens_analyses.symbolic.building import build, compare, select
from dispatchlens_analyses.symbolic.nodes import Index, Node, constant, lift, maximum, minimum, node, plain, product
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.affine import affine_map
from dispatchlens_grammar.values.attributes import as_list
from dispatchlens_grammar.values.constants import constant_parts, scalar_value, splat_value
from dispatchlens_grammar.values.types import bit_width, is_float, shaped_type, signless

DIVISIONS = ("divsi", "divui", "remsi", "remui", "ceildivsi", "ceildivui", "floordivsi")
ARITH = (
    *("addi", "subi", "muli", *DIVISIONS, "andi", "ori", "xori", "shli", "shrsi", "shrui"),
    *("minsi", "minui", "maxsi", "maxui", "addf", "subf", "mulf", "divf", "remf", "negf"),
    *("maximumf", "minimumf", "maxnumf", "minnumf"),
)
MATH = (
    *("absf", "absi", "ceil", "floor", "round", "roundeven", "trunc", "copysign", "fma", "sqrt", "rsqrt", "cbrt"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "ipowi", "erf", "erfc", "ctlz", "cttz", "ctpop"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)


def apply(builder: KernelBuilder, name: str, *operands: Node, kind: str | None = None, detail: Any = None) -> Node:
    """One scalar op, counted as work unless it is a cast or index arithmetic."""
    kind, is_data = kind or operands[0].type, any(operand.is_data for operand in operands)
    if name not in CASTS and operands[0].type != "index" and (is_data or (builder.is_pure and is_float(kind))):
        builder.count_work(2 if name == "fma" else 1)
    result = build(name, kind, *operands, detail=detail)
    if (builder.probes.divisions and name in DIVISIONS) or (builder.probes.floats and is_float(kind)):
        return node("probe", kind, (result, builder.guard, *operands), builder.origin())
    return result


def cast(value: Node, kind: str, is_signed: bool = True) -> Node:
    """Converts between any two element types, as the named linalg ops do."""
    source = value.type
    if source == kind:
        return value
    if part := part_type(kind):
        parts = value.args if value.op == "complex" else (value, constant(0, part))
        return node("complex", kind, tuple(cast(each, part, is_signed) for each in parts))
    sign = "si" if is_signed and source != "i1" else "ui"
    if is_float(source) or is_float(kind):
        return build(
            "convertf" if is_float(source) == is_float(kind) else f"fpto{sign}" if is_float(source) else f"{sign}tofp",
            kind,
            value,
        )
    if "index" in (source, kind):
        return build("index_cast" if sign == "si" else "index_castui", kind, value)
    return build(f"ext{sign}" if bit_width(kind) > bit_width(source) else "trunci", kind, value)


def mapped(builder: KernelBuilder, operands: Sequence[Any], function: Callable[..., Node]) -> Any:
    shape = next((operand.shape for operand in operands if isinstance(operand, Tensor)), None)
    if shape is None:
        return function(*operands)
    with builder.repeated(product(shape)):
        return tensor_of(
            shape, lambda at: function(*(each.at(at) if isinstance(each, Tensor) else each for each in operands))
        )


def element_type(text: str) -> str:
    shaped = shaped_type(text)
    if shaped and shaped.kind == "vector":
        raise ValueError("vector types come after code generation has begun; dump an earlier phase")
    return signless(shaped.element if shaped else text)


@lowers(*(f"arith.{name}" for name in ARITH), *(f"math.{name}" for name in MATH))
def same_type(builder: KernelBuilder, op: Op) -> Any:
    return mapped(builder, builder.fields("operand"), functools.partial(apply, builder, op.name.partition(".")[2]))


@lowers(*(f"arith.{name}" for name in CASTS))
def conversion(builder: KernelBuilder, op: Op) -> Any:
    name, kind = op.name.removeprefix("arith."), element_type(op.view.result_types[0])
    return mapped(builder, builder.fields("operand"), functools.partial(apply, builder, name, kind=kind))


@lowers("arith.scaling_extf", "arith.scaling_truncf")
def scaling_conversion(builder: KernelBuilder, op: Op) -> Any:
    kind = element_type(op.view.result_types[0])

    def scaled(value: Node, scale: Node) -> Node:
        name, wide = ("mulf", kind) if op.name.endswith("extf") else ("divf", value.type)
        return cast(apply(builder, name, cast(value, wide), cast(cast(scale, "f8E8M0FNU"), wide)), kind)

    return mapped(builder, [builder.field("operand"), builder.field("scale")], scaled)


@lowers("arith.cmpi", "arith.cmpf")
def comparison(builder: KernelBuilder, op: Op) -> Any:
    name = op.name.removeprefix("arith.")
    predicate = predicate_name(name, op.view.word("predicate") or "")
    return mapped(
        builder, builder.fields("operand"), functools.partial(apply, builder, name, kind="i1", detail=predicate)
    )


@lowers("arith.select")
def selection(builder: KernelBuilder, op: Op) -> Any:
    return mapped(builder, [builder.field("condition"), *builder.fields("operand")], select)


@lowers("arith.constant", "complex.constant", "util.unfoldable_constant")
def literal(builder: KernelBuilder, op: Op) -> Any:
    text, stated = op.view.require("value"), op.view.result_types[0]
    kind, shaped = element_type(stated), shaped_type(stated)
    if shaped is None:
        part = part_type(kind)
        items = as_list(text[: text.rindex("]") + 1]) if part else [text]
        return from_parts([kind], [constant(scalar_value(item, part or kind), part or kind) for item in items])[0]
    shape = builder.shape_of(shaped, "")
    if (splat := splat_value(text)) is not None:
        return tensor_of(shape, lambda _: constant(splat, kind))
    buffer = buffer_for(kind, shape)
    (content,) = constant_parts(text, op)
    buffer.op, buffer.data = op, content.decode or bytes
    builder.kernel.elided += [op] if content.decode is None else []
    return places_in(buffer, kind)


@lowers("math.fpowi", "math.powf")
def raised(builder: KernelBuilder, op: Op) -> Any:
    def power(base: Node, exponent: Node) -> Node:
        if exponent.op != "constant" or exponent.detail not in range(1, 9):
            return apply(builder, "powf", base, cast(exponent, base.type))
        with builder.repeated(0):
            result = functools.reduce(functools.partial(apply, builder, "mulf"), [base] * int(exponent.detail))
        builder.count_work(1)
        return result

    return mapped(builder, builder.fields("operand") + builder.fields("exponent"), power)


@lowers("math.isnan", "math.isinf", "math.isfinite", "math.isnormal")
def classification(builder: KernelBuilder, op: Op) -> Any:
    def test(value: Node) -> Node:
        size, infinity = apply(builder, "absf", value), constant(float("inf"), value.type)
        if op.name == "math.isnormal":
            least = constant({"f64": 2.0**-1022, "f16": 2.0**-14}.get(value.type, 2.0**-126), value.type)
            return build("andi", "i1", compare("olt", size, infinity), compare("oge", size, least))
        return compare({"math.isnan": "uno", "math.isinf": "oeq", "math.isfinite": "olt"}[op.name], size, infinity)

    return mapped(builder, builder.fields("operand"), test)


@lowers("math.clampf")
def clamp(builder: KernelBuilder, op: Op) -> Any:
    def clamped(value: Node, low: Node, high: Node) -> Node:
        return apply(builder, "maximumf", apply(builder, "minimumf", value, high), low)

    return mapped(builder, builder.fields("operand"), clamped)


@lowers("math.sincos")
def sine_and_cosine(builder: KernelBuilder, op: Op) -> Any:
    return [
        mapped(builder, builder.fields("operand"), functools.partial(apply, builder, name)) for name in ("sin", "cos")
    ]


@lowers("arith.addui_extended", "arith.mului_extended", "arith.mulsi_extended")
def extended(builder: KernelBuilder, op: Op) -> Any:
    def overflow(left: Node, right: Node) -> Node:
        if "add" in op.name:
            return compare("ult", build("addi", left.type, left, right), left)
        bits = bit_width(left.type)
        wide = build(
            "muli", f"i{2 * bits}", *(cast(each, f"i{2 * bits}", "mulsi" in op.name) for each in (left, right))
        )
        return cast(build("shrui", wide.type, wide, constant(bits, wide.type)), left.type)

    low = functools.partial(apply, builder, "addi" if "add" in op.name else "muli")
    return [mapped(builder, builder.fields("operand"), function) for function in (low, overflow)]


@lowers("affine.apply", "affine.min", "affine.max")
def affine(builder: KernelBuilder, op: Op) -> Any:
    results = affine_map(op.view.require("map")).apply(builder.indices("operand"))
    return functools.reduce(maximum if op.name == "affine.max" else minimum, results)


@lowers("affine.delinearize_index")
def split_index(builder: KernelBuilder, op: Op) -> Any:
    basis: list[Index] = [0, *builder.indices("static_basis")]
    return delinearize(plain(builder.field("operand")), basis[-len(op.results) :])


@lowers("affine.linearize_index")
def join_index(builder: KernelBuilder, op: Op) -> Any:
    indices, basis = builder.indices("operand"), [0, *builder.indices("static_basis")]
    return lift(linearize(indices, basis[-len(indices) :]))


@lowers("util.assume.int", "util.optimization_barrier")
def unchanged(builder: KernelBuilder, op: Op) -> Any:
    return builder.fields("operand")


@lowers("util.align")
def align(builder: KernelBuilder, op: Op) -> Any:
    value, alignment = builder.indices("operand")
    return (value + alignment - 1) // alignment * alignment
