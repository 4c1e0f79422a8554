"""iree_linalg_ext.fft: one stage of a radix-2 fast Fourier transform, along the last dimension."""

import math
from collections.abc import Sequence

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.checks import expect_count, expect_some, expect_type, expect_types
from dispatchlens_analyses.kernels.elements import cast
from dispatchlens_analyses.kernels.ir import counters_for
from dispatchlens_analyses.kernels.operands import OpReader, as_scalar, as_tensor
from dispatchlens_analyses.kernels.ops.complex_numbers import ComplexArithmetic
from dispatchlens_analyses.kernels.tensors import Tensor
from dispatchlens_analyses.symbolic.building import build, compare, select
from dispatchlens_analyses.symbolic.nodes import INDEX, Index, Node, constant, lift, plain, product
from dispatchlens_analyses.symbolic.value_nodes import Complex
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.types import is_float

_FLOPS_PER_ELEMENT = 5  # A butterfly gives two elements for one complex product and two complex sums.


@lowers("iree_linalg_ext.fft")
def fft_stage(builder: KernelBuilder, op: OpReader) -> list[Tensor]:
    """Returns the real and the imaginary parts after the butterflies of one stage."""
    inputs = op.values("input")
    expect_some(inputs, "inputs")
    half = _half_span(as_scalar(inputs[0], "stage"))
    twiddle_tables = [as_tensor(value, "table of coefficients") for value in inputs[1:]]
    parts = op.tensors("output")
    element = _part_type(parts)
    shape = parts[0].shape
    expect_some(shape, "dimension to transform")

    counters = counters_for(shape)
    *outer, position = counters
    step = position % half
    first = position // (half * 2) * half * 2 + step
    twiddle = _complex_at(twiddle_tables, [step], element) if twiddle_tables else _twiddle(step, half, element)
    even = _complex_at(parts, [*outer, first], element)
    odd = _complex_at(parts, [*outer, first + half], element)

    builder.context.count_work(_FLOPS_PER_ELEMENT * product(shape))
    with builder.context.uncounted():
        arithmetic = ComplexArithmetic(builder)
        turned = arithmetic.mul(twiddle, odd)
        is_first = compare("eq", position, first)
        result = select(is_first, arithmetic.add(even, turned), arithmetic.sub(even, turned))
    return [Tensor(shape, counters, part) for part in result.args]


def _half_span(stage: Node) -> Index:
    """Returns the distance between the two elements of a butterfly. The first stage is 1."""
    expect_type(stage, INDEX, "its stage")
    half = plain(build("shli", INDEX, 1, stage - 1))
    if isinstance(half, int) and half <= 0:
        raise MalformedError(f"its stage cannot be {plain(stage)}")
    return half


def _part_type(parts: Sequence[Tensor]) -> str:
    expect_count(parts, 2, "outputs")
    element = parts[0].element
    if not is_float(element):
        raise MalformedError(f"it takes floats, not {element}")
    return element


def _complex_at(parts: Sequence[Tensor], indices: Sequence[Index], element: str) -> Node:
    """Returns the complex number whose parts are the same element of two tensors."""
    values = [part.at(indices) for part in parts]
    expect_types(values, [element, element], "the real and the imaginary parts")
    return Complex(*values)


def _twiddle(step: Index, half: Index, element: str) -> Node:
    """Returns the twiddle factor `exp(-πi * step / half)`."""
    turn = build("mulf", element, cast(lift(step), element), constant(-math.pi, element))
    angle = build("divf", element, turn, cast(lift(half), element))
    return Complex(build("cos", element, angle), build("sin", element, angle))
