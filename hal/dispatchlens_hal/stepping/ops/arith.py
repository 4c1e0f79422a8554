"""arith, math and ub, on scalars and vectors. On tensors, and for the rarer ops, the compiler's lowering serves."""

from collections.abc import Callable

import numpy as np

from dispatchlens_analyses.kernels.checks import expect_count
from dispatchlens_analyses.kernels.signatures import ARITH, CASTS, DIVISIONS, MATH, SIGNATURES
from dispatchlens_analyses.symbolic.arithmetic import predicate_name
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import constant_parts, splat_value
from dispatchlens_grammar.values.scalars import scalar_value
from dispatchlens_grammar.values.types import Shaped
from dispatchlens_hal.arrays import array_from
from dispatchlens_hal.stepping.frames import Frame, taken
from dispatchlens_hal.stepping.memory import Value, tensor_of
from dispatchlens_hal.stepping.merging import merged
from dispatchlens_hal.stepping.nests import marked_if_divided_by_zero
from dispatchlens_hal.stepping.reading import OpReader, Step, steps
from dispatchlens_hal.stepping.scalars import apply, scalar_function, select
from dispatchlens_hal.stepping.structured import lowered
from dispatchlens_hal.stepping.values import Data, dtype_of, garbage, number, static_shape, widened


def constant_data(op: Op, text: str, shaped: Shaped) -> Data:
    """Returns the elements of a constant of a shaped type."""
    shape = static_shape(shaped)
    splat = splat_value(text)
    if splat is not None:
        return Data(np.broadcast_to(number(splat, shaped.element).values, (*shape, 1)), shaped.element)
    parts = constant_parts(text, op)
    if len(parts) != 1 or parts[0].decode is None:
        raise MalformedError("its value is elided")
    values = array_from(np.frombuffer(parts[0].decode(), np.uint8), shaped.element, shape)
    return Data(values.view(dtype_of(shaped.element))[..., None], shaped.element)


@steps("arith.constant", "util.unfoldable_constant")
def constant(op: OpReader) -> Step:
    shaped = op.type()
    text = op.view.require("value")
    if shaped.kind == "scalar":
        data = number(scalar_value(text, shaped.element), shaped.element)
    else:
        data = constant_data(op.source_op, text, shaped)
    value = tensor_of(data) if shaped.kind == "tensor" else data
    return op.gives(lambda frame: value)


@steps("ub.poison")
def poison(op: OpReader) -> Step:
    shaped = op.type()
    values = garbage((*op.shape(), 1), shaped.element)

    def compute(frame: Frame) -> Value:
        origin = frame.run.origin(op.source_op, "poison")
        data = Data(values, shaped.element, np.full(values.shape, origin, np.int32) if origin else None)
        return tensor_of(data) if shaped.kind == "tensor" else data

    return op.gives(compute)


def elementwise(op: OpReader, name: str, element: str, predicate: str = "") -> Step:
    """Returns the step of a scalar op on the op's `operand` field."""
    operand_type = op.type("operand")
    if operand_type.kind == "tensor":
        return lowered(op)
    names = op.view.all("operand")
    expect_count(names, SIGNATURES[name].operand_count, "operands")
    if op.name == "vector.fma":
        name = "multiply_add"  # It may be fused or not, and in numpy two steps are faster.
    function = scalar_function(name, operand_type.element, element, predicate)

    def compute(frame: Frame) -> Data:
        arrays = []
        for each in names:
            operand = frame[each]
            if type(operand) is not Data or operand.origins is not None:
                return apply(name, *map(frame.data, names), element=element, predicate=predicate)
            arrays.append(operand.values)
        return Data(function(*arrays), element)

    return op.gives(_checking_divisor(op, compute) if name in DIVISIONS else compute)


def _checking_divisor(op: OpReader, divide: Callable[[Frame], Data]) -> Callable[[Frame], Data]:
    divisor = op.view.all("operand")[1]
    return lambda frame: marked_if_divided_by_zero(frame, op.source_op, divide(frame), frame.data(divisor))


@steps(*(f"arith.{name}" for name in (*ARITH, *CASTS)), *(f"math.{name}" for name in (*MATH, "powf")), "vector.fma")
def arithmetic(op: OpReader) -> Step:
    return elementwise(op, op.mnemonic, op.type().element)


@steps("arith.cmpi", "arith.cmpf")
def comparison(op: OpReader) -> Step:
    return elementwise(op, op.mnemonic, "i1", predicate_name(op.mnemonic, op.view.word("predicate") or ""))


@steps("arith.select")
def selection(op: OpReader) -> Step:
    condition = op.view.one("condition")
    if_true, if_false = op.view.all("operand")
    if (op.view.optional("condition_type") or "").startswith("tensor"):
        return lowered(op)

    def compute(frame: Frame) -> Value:
        holds, first = frame.data(condition), frame[if_true]
        if isinstance(first, Data):
            return select(holds, first, frame.data(if_false))
        frame.run.report_use(op.source_op, holds.origins, "chooses by")
        chosen = np.flatnonzero(widened(holds.values, frame.count))
        second = frame[if_false]
        return merged(frame, op.source_op, second, taken(first, chosen), chosen) if chosen.size else second

    return op.gives(compute)
