"""Our own versions of the C library's math functions. They vectorize, and need nothing that IREE's linker lacks.

Each is written once, for f64. An f32 is widened, and gets shorter series.
"""

from collections.abc import Callable, Sequence

from dispatchlens_hal.compiler.emit.instructions import F64, Instructions, Value, element_of
from dispatchlens_hal.compiler.emit.library import exponentials, roundings, trigonometry
from dispatchlens_hal.compiler.emit.library.reals import DOUBLE_BITS, SINGLE_BITS, Real

_FUNCTIONS: dict[str, Callable[..., Real]] = {**exponentials.FUNCTIONS, **trigonometry.FUNCTIONS, **roundings.FUNCTIONS}


def emit_function(code: Instructions, op: str, operands: Sequence[Value]) -> Value:
    """Returns an op of `math`, or `remf`, on f32 or f64."""
    element = element_of(operands[0])
    bits = DOUBLE_BITS if element == F64 else SINGLE_BITS
    result = _FUNCTIONS[op](*(Real(code, code.convert("fpext", operand, F64), bits) for operand in operands))
    return code.convert("fptrunc", result.value, element)
