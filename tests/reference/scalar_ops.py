"""What each scalar op of the kernel IR computes, on arrays.

A float of any type is held as a float64, and is rounded to its type after each op. An integer of any width is held as
a Python int, with its sign, and is wrapped after each op. So a true `i1` is -1. Where MLIR leaves a result undefined,
as for a division by zero, the result here is arbitrary but nothing fails: a `select` computes both of its sides.
"""

import math
import operator

import numpy as np

from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_grammar.values.types import bit_width, is_float


def as_element(values, element):
    """Rounds or wraps exact values to an element type."""
    if is_float(element):
        return np.asarray(values, np.float64).astype(numpy_type(element)).astype(np.float64)
    half = 1 << (bit_width(element) - 1)
    return _each(lambda value: (int(value) + half) % (2 * half) - half, values)


def apply(op, element, operand_element, operands, predicate=None):
    """Returns the result of a scalar op. `element` is its type, and `operand_element` that of its first operand."""
    if op == "select":
        condition, if_true, if_false = operands
        return np.where(condition != 0, if_true, if_false)
    if op == "bitcast":
        return _from_bits(_bits_of(operands[0], operand_element), element)
    if is_float(operand_element):
        exact = _float_op(op, operands, predicate)
    else:
        exact = _integer_op(op, bit_width(operand_element), operands, predicate)
    return as_element(exact, element)


def _each(function, *arrays):
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _unsigned(values, width):
    return _each(lambda value: value % (1 << width), values)


def _bits_of(values, element):
    if not is_float(element):
        return values
    floats = values.astype(numpy_type(element))
    return floats.view(f"u{floats.itemsize}").astype(object)


def _from_bits(bits, element):
    if not is_float(element):
        return as_element(bits, element)
    dtype = numpy_type(element)
    return _unsigned(bits, bit_width(element)).astype(f"u{dtype.itemsize}").view(dtype).astype(np.float64)


_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def _toward_zero(dividend, divisor):
    magnitude = abs(dividend) // abs(divisor)
    return magnitude if (dividend < 0) == (divisor < 0) else -magnitude


_DIVISIONS = {
    **dict.fromkeys(("divui", "floordivsi", "floordiv"), operator.floordiv),
    **dict.fromkeys(("remui", "mod"), operator.mod),
    **dict.fromkeys(("ceildivsi", "ceildivui"), lambda dividend, divisor: -(-dividend // divisor)),
    "divsi": _toward_zero,
    "remsi": lambda dividend, divisor: dividend - divisor * _toward_zero(dividend, divisor),
}
_SHIFTS = {"shli": operator.lshift, "shrsi": operator.rshift, "shrui": operator.rshift}
_INTEGER_OPS = {
    **dict.fromkeys(("extsi", "extui", "trunci", "index_cast", "index_castui", "sitofp", "uitofp"), int),
    **dict.fromkeys(("minsi", "minui"), min),
    **dict.fromkeys(("maxsi", "maxui"), max),
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "absi": abs,
}
_BIT_COUNTS = {
    "ctpop": lambda digits: digits.count("1"),
    "ctlz": lambda digits: len(digits) - len(digits.lstrip("0")),
    "cttz": lambda digits: len(digits) - len(digits.rstrip("0")),
}


def _integer_op(op, width, operands, predicate):
    is_unsigned = predicate.startswith("u") if op == "cmpi" else op.endswith("ui") or op in ("uitofp", *_BIT_COUNTS)
    if is_unsigned:
        operands = [_unsigned(operand, width) for operand in operands]
    if op == "cmpi":
        return _each(_RELATIONS[predicate[-2:]], *operands)
    if op in _DIVISIONS:
        return _each(lambda dividend, divisor: _DIVISIONS[op](dividend, divisor or 1), *operands)
    if op in _SHIFTS:
        return _each(lambda value, count: _SHIFTS[op](value, count % width), *operands)
    if op in _BIT_COUNTS:
        return _each(lambda value: _BIT_COUNTS[op](f"{value:0{width}b}"), *operands)
    if op == "ipowi":
        return _each(lambda base, exponent: _integer_power(base, exponent, width), *operands)
    return _each(_INTEGER_OPS[op], *operands)


def _integer_power(base, exponent, width):
    if exponent < 0 and abs(base) != 1:
        return 0
    return pow(base, abs(exponent), 1 << width)


def _maximum(left, right):
    """Is numpy's maximum, except that 0.0 is greater than -0.0."""
    return np.where((left == 0) & (right == 0), left + right, np.maximum(left, right))


_NAMED_AS_IN_NUMPY = "ceil floor trunc sqrt cbrt exp exp2 expm1 log log2 log10 log1p copysign hypot"
_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_FLOAT_OPS = {
    **{name: getattr(np, name) for name in (*_NAMED_AS_IN_NUMPY.split(), *_TRIGONOMETRIC)},
    **{f"a{name}": getattr(np, f"arc{name}") for name in (*_TRIGONOMETRIC, "tan2")},
    **dict.fromkeys(("extf", "truncf", "convertf"), np.asarray),
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "remf": np.fmod,
    "powf": np.power,
    "negf": np.negative,
    "absf": np.abs,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
    "maximumf": _maximum,
    "minimumf": lambda left, right: -_maximum(-left, -right),
    "roundeven": np.rint,
    "round": lambda value: np.trunc(value) + np.trunc(2 * np.modf(value)[0]),
    "rsqrt": lambda value: 1 / np.sqrt(value),
    "fma": lambda left, right, addend: left * right + addend,
    "erf": lambda value: _each(math.erf, value),
    "erfc": lambda value: _each(math.erfc, value),
}


def _float_op(op, operands, predicate):
    if op == "cmpf":
        return _compare_floats(predicate, *operands)
    if op in ("fptosi", "fptoui"):
        return _each(int, np.nan_to_num(operands[0]))
    return _FLOAT_OPS[op](*operands)


def _compare_floats(predicate, left, right):
    is_unordered = np.isnan(left) | np.isnan(right)
    if predicate in ("true", "false"):
        return np.full_like(is_unordered, predicate == "true")
    if predicate in ("uno", "ord"):
        return is_unordered == (predicate == "uno")
    holds = _RELATIONS[predicate[1:]](left, right)
    return np.where(is_unordered, predicate.startswith("u"), holds)
