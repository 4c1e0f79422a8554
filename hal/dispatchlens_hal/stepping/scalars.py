"""What the ops of arith and math compute, on arrays. They have the names that the kernel IR gives them.

Where MLIR leaves a result undefined, as for a division by zero, it is arbitrary here, and nothing fails.
"""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.types import bit_width, is_float
from dispatchlens_hal.stepping.values import Array, Data, computed, dtype_of, where

Function = Callable[..., Array]


@functools.lru_cache(maxsize=1024)
def scalar_function(name: str, operand_element: str, element: str, predicate: str = "") -> Function:
    """Returns an op as a function of arrays. `element` is the type of its result."""
    if name == "bitcast":
        return lambda values: from_bits(bits_of(values, operand_element), element)
    if is_float(operand_element):
        return _float_function(name, operand_element, element, predicate)
    return _integer_function(name, operand_element, element, predicate)


def apply(name: str, *operands: Data, element: str | None = None, predicate: str = "") -> Data:
    """Returns the result of an op, which by default has the type of its operands."""
    element = element or operands[0].element
    function = scalar_function(name, operands[0].element, element, predicate)
    result = computed(function(*[operand.values for operand in operands]), element, operands)
    if result.origins is not None and name == "andi":
        # To clear bits is how a mask leaves out what is undefined.
        is_cleared = functools.reduce(
            np.logical_or, ((each.values == 0) & (each.all_origins() == 0) for each in operands)
        )
        result.origins = result.origins * ~is_cleared
    return result


def select(condition: Data, if_true: Data, if_false: Data) -> Data:
    chosen = where(condition.values, if_true, if_false)
    return chosen if condition.origins is None else computed(chosen.values, chosen.element, [chosen, condition])


def converted(data: Data, element: str, is_signed: bool = True) -> Data:
    """Returns numbers as another type of the same kind, as a contraction widens its operands."""
    if data.element == element:
        return data
    if is_float(data.element):
        return apply("convertf", data, element=element)
    return apply("extsi" if is_signed else "extui", data, element=element)


def bits_of(values: Array, element: str) -> Array:
    """Returns the bits of each element, as an unsigned integer."""
    bits = values.view(f"u{values.itemsize}")
    width = bit_width(element)
    return bits if width == 8 * values.itemsize else bits & ((1 << width) - 1)


def from_bits(bits: Array, element: str) -> Array:
    """Returns the elements that have the low bits of some integers."""
    dtype = dtype_of(element)
    if is_float(element):
        return bits.astype(f"u{dtype.itemsize}").view(dtype)
    if element == "i1":
        return (bits & 1).astype(np.bool_) if bits.dtype != np.bool_ else bits
    values = bits.astype(dtype, copy=False)
    spare = 8 * dtype.itemsize - bit_width(element)
    return (values << spare) >> spare if spare else values


def _signed(values: Array) -> Array:
    return -values.astype(np.int8) if values.dtype == np.bool_ else values


def _toward_zero(dividend: Array, divisor: Array) -> Array:
    quotient: Array = (dividend - np.fmod(dividend, divisor)) // divisor
    return quotient


def _upward(dividend: Array, divisor: Array) -> Array:
    quotient: Array = dividend // divisor + (dividend % divisor != 0)
    return quotient


def _integer_power(base: Array, exponent: Array) -> Array:
    power = np.power(base, np.abs(exponent) & np.iinfo(exponent.dtype).max)
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, power)


def _leading_zeros(bits: Array, width: int) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        bits = bits | bits >> shift
    return width - np.bitwise_count(bits).astype(np.int64)


_RELATIONS: dict[str, Function] = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
# These give the same bits whether their operands are read as signed or not, and never need more than those bits.
_BITWISE: dict[str, Function] = {"andi": np.bitwise_and, "ori": np.bitwise_or, "xori": np.bitwise_xor}
_INTEGER_OPS: dict[str, Function] = {
    **dict.fromkeys(("extsi", "extui", "trunci", "index_cast", "index_castui"), np.asarray),
    **dict.fromkeys(("divui", "floordivsi", "floordiv"), np.floor_divide),
    **dict.fromkeys(("remui", "mod"), np.mod),
    **dict.fromkeys(("ceildivsi", "ceildivui"), _upward),
    **dict.fromkeys(("shrsi", "shrui"), np.right_shift),
    **dict.fromkeys(("minsi", "minui"), np.minimum),
    **dict.fromkeys(("maxsi", "maxui"), np.maximum),
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "divsi": _toward_zero,
    "remsi": np.fmod,
    "shli": np.left_shift,
    "absi": np.abs,
    "ipowi": _integer_power,
    "ctpop": np.bitwise_count,
}


def _integer_function(name: str, operand_element: str, element: str, predicate: str) -> Function:
    if name in _BITWISE:
        return _BITWISE[name]
    width = bit_width(operand_element)
    is_unsigned = predicate.startswith("u") or name.endswith("ui") or name in ("uitofp", "ctpop", "ctlz", "cttz")
    read = functools.partial(bits_of, element=operand_element) if is_unsigned else _signed
    if name == "cmpi":
        relation = _RELATIONS[predicate[-2:]]
        return lambda left, right: relation(read(left), read(right))
    if name in ("sitofp", "uitofp"):
        dtype = dtype_of(element)
        return lambda values: read(values).astype(np.float64 if dtype.itemsize < 4 else dtype).astype(dtype)
    if name == "ctlz":
        return lambda values: from_bits(_leading_zeros(read(values), width), element)
    if name == "cttz":
        return lambda values: from_bits(np.minimum(np.bitwise_count(~read(values) & read(values) - 1), width), element)
    if name not in _INTEGER_OPS:
        raise MalformedError(f"{name} does not take {operand_element}")
    function = _INTEGER_OPS[name]
    if not is_unsigned and element == operand_element and width in (8, 16, 32, 64):
        return function
    return lambda *operands: from_bits(function(*map(read, operands)), element)


def _maximum(left: Array, right: Array) -> Array:
    """Is numpy's maximum, except that 0.0 is greater than -0.0."""
    return np.where((left == 0) & (right == 0), left + right, np.maximum(left, right))


def _fused_multiply_add(left: Array, right: Array, addend: Array) -> Array:
    # The product of two floats of at most 32 bits is exact in 64.
    result: Array = np.multiply(left, right, dtype=np.float64) + addend
    return result


def _each(function: Callable[[float], float]) -> Function:
    return lambda values: np.fromiter(map(function, values.reshape(-1).tolist()), np.float64).reshape(values.shape)


_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_NAMED_AS_IN_NUMPY = "ceil floor trunc sqrt cbrt exp exp2 expm1 log log2 log10 log1p copysign hypot"
_FLOAT_OPS: dict[str, Function] = {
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
    "round": lambda values: np.trunc(values) + np.trunc(2 * np.modf(values)[0]),
    "rsqrt": lambda values: 1 / np.sqrt(values),
    "fma": _fused_multiply_add,
    "multiply_add": lambda left, right, addend: left * right + addend,
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
}


def _float_function(name: str, operand_element: str, element: str, predicate: str) -> Function:
    dtype = dtype_of(element)
    if name == "cmpf":
        function: Function = functools.partial(_compare_floats, predicate)
    elif name in ("fptosi", "fptoui"):
        whole = np.uint64 if name == "fptoui" and bit_width(element) == 64 else np.int64
        return lambda values: from_bits(values.astype(np.float64).astype(whole), element)
    elif name in _FLOAT_OPS:
        function = _FLOAT_OPS[name]
    else:
        raise MalformedError(f"{name} does not take {operand_element}")
    if bit_width(operand_element) < 32:
        return lambda *operands: function(*[operand.astype(np.float32) for operand in operands]).astype(dtype)
    if isinstance(function, np.ufunc) or name == "multiply_add":
        return function
    return lambda *operands: function(*operands).astype(dtype, copy=False)


def _compare_floats(predicate: str, left: Array, right: Array) -> Array:
    is_unordered: Array = np.isnan(left) | np.isnan(right)
    if predicate in ("true", "false"):
        return np.full_like(is_unordered, predicate == "true")
    if predicate in ("uno", "ord"):
        return is_unordered if predicate == "uno" else ~is_unordered
    return np.where(is_unordered, predicate.startswith("u"), _RELATIONS[predicate[1:]](left, right))
