"""The scalar functions in the bodies of named linalg ops, such as `add`, which work on any element type."""

from typing import NamedTuple

from dispatchlens_analyses.kernels.builder import KernelBuilder
from dispatchlens_analyses.kernels.checks import expect_count, expect_some
from dispatchlens_analyses.kernels.elements import BOOLEAN, checked_select, constant_of
from dispatchlens_analyses.kernels.ops.complex_numbers import ComplexArithmetic
from dispatchlens_analyses.symbolic.nodes import Node
from dispatchlens_analyses.symbolic.value_nodes import Complex
from dispatchlens_grammar.values.types import is_float


class _ScalarOps(NamedTuple):
    """The op that a function stands for, by the type of its operands."""

    for_floats: str
    for_integers: str
    for_booleans: str

    def for_type(self, element: str) -> str:
        if is_float(element):
            return self.for_floats
        return self.for_booleans if element == BOOLEAN else self.for_integers


_BINARY = {
    "add": _ScalarOps("addf", "addi", "ori"),
    "sub": _ScalarOps("subf", "subi", "xori"),
    "mul": _ScalarOps("mulf", "muli", "andi"),
    "div": _ScalarOps("divf", "divsi", "divsi"),
    "div_unsigned": _ScalarOps("divf", "divui", "divui"),
    "max": _ScalarOps("maximumf", "maxsi", "maxsi"),
    "min": _ScalarOps("minimumf", "minsi", "minsi"),
    "max_unsigned": _ScalarOps("maximumf", "maxui", "maxui"),
    "min_unsigned": _ScalarOps("minimumf", "minui", "minui"),
    "powf": _ScalarOps("powf", "ipowi", "ipowi"),
}


def apply_function(builder: KernelBuilder, name: str, *operands: Node) -> Node:
    """Returns one of linalg's functions of the operands. Raises `MalformedError` if they do not fit it."""
    expect_some(operands, "inputs")
    name = name.removesuffix("_signed")
    first = operands[0]
    if name == "select":
        expect_count(operands, 3, "inputs")
        return checked_select(*operands)
    if name == "square":
        return apply_function(builder, "mul", first, *operands)
    if name == "reciprocal":
        return apply_function(builder, "div", constant_of(1, first.type), *operands)
    if isinstance(first, Complex):
        return ComplexArithmetic(builder).apply(name, operands)
    if name in _BINARY:
        return builder.apply(_BINARY[name].for_type(first.type), *operands)
    return builder.apply("absf" if name == "abs" else name, *operands)
