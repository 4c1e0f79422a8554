"""Runs an op through the lowering that our compiler has for it: linalg, iree_linalg_ext, complex and the like."""

from collections.abc import Sequence

import numpy as np

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.elements import parts_of
from dispatchlens_analyses.kernels.lone_ops import LoweredOp, Operand, lower_op
from dispatchlens_analyses.symbolic.nodes import Node
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import part_type
from dispatchlens_hal.stepping.accesses import contents
from dispatchlens_hal.stepping.faults import Fault, FaultKind, RefusalError, StoppedError
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.memory import Value, View, tensor_of
from dispatchlens_hal.stepping.nests import Evaluation, Scope
from dispatchlens_hal.stepping.reading import OpReader, Step, names_used_by
from dispatchlens_hal.stepping.values import Data, dtype_of, index_data


def lowered(op: OpReader) -> Step:
    """Returns the step of an op that has a lowering. It is lowered when it runs, once for each set of sizes."""
    source_op = op.source_op
    names = names_used_by(source_op)
    lowerings: dict[tuple[Operand, ...], LoweredOp] = {}

    def compute(frame: Frame) -> list[Value]:
        values = [frame[name] for name in names]
        operands = tuple(map(_operand, names, values))
        if operands not in lowerings:
            try:
                lowerings[operands] = lower_op(source_op, operands)
            except ProgramError as error:
                raise RefusalError(error.message, error.op) from None
        results = _evaluate(frame, source_op, lowerings[operands], values)
        has_tensors = any(isinstance(value, View) and value.is_tensor for value in values)
        gives_tensors = has_tensors or any(stated.startswith("tensor") for stated in op.view.result_types)
        return [result if gives_tensors else contents(frame, source_op, result) for result in results]

    return op.gives_all(compute)


def _operand(name: str, value: Value) -> Operand:
    if isinstance(value, Data):
        return Operand(name, value.element, value.shape if value.shape else None)
    if not isinstance(value, View):
        raise MalformedError(f"{name} should be a number, a tensor or a memref")
    sizes = tuple(size if isinstance(size, int) else None for size in value.sizes)
    return Operand(name, value.element, sizes, is_memory=not value.is_tensor)


def _evaluate(frame: Frame, op: Op, lowering: LoweredOp, values: Sequence[Value]) -> list[View]:
    parameters: dict[Node, Data] = {}
    buffers = {}
    is_uniform = True
    for given, value in zip(lowering.operands, values):
        if isinstance(value, Data):
            is_uniform &= value.values.shape[-1] == 1
            if isinstance(given, Node):
                parameters.update(zip(parts_of([given]), _parts(value)))
                continue
            value = tensor_of(value)
        assert isinstance(value, View) and not isinstance(given, Node)
        is_uniform &= value.is_uniform
        buffers[given] = value
        for node, size in zip(given.shape, value.sizes):
            if isinstance(node, Node):
                parameters[node] = index_data(size)
    kernel = lowering.kernel
    evaluation = Evaluation(frame, op, kernel.origins, buffers, 1 if is_uniform else frame.count)
    scope = Scope(evaluation, parameters)
    _check_sizes(op, lowering, scope)
    evaluation.run(kernel.statements, scope)
    return [_joined(frame, op, evaluation.view_of(buffer, scope), element) for buffer, element in lowering.results]


def _check_sizes(op: Op, lowering: LoweredOp, scope: Scope) -> None:
    """Stops the run if an op's loops are longer than one of its operands."""
    for requirement in lowering.kernel.requirements:
        needed, available = np.broadcast_arrays(scope.index(requirement.needed), scope.index(requirement.available))
        # An op with an empty operand has no turn, whatever the other sizes are.
        is_short = (needed > available) & (available > 0)
        if is_short.any():
            message = f"{op.name} needs {needed[is_short][0]} elements along an axis that has {available[is_short][0]}"
            raise StoppedError(Fault(FaultKind.OUT_OF_BOUNDS, op, message))


def _parts(data: Data) -> list[Data]:
    part = part_type(data.element)
    if part == data.element:
        return [data]
    return [Data(values, part, data.origins) for values in (data.values.real, data.values.imag)]


def _joined(frame: Frame, op: Op, result: View, element: str) -> View:
    """Returns a result of complex numbers from that of their parts, and any other as it is."""
    if element == result.element:
        return result
    parts = contents(frame, op, result)
    values = np.ascontiguousarray(parts.values.swapaxes(-1, -2)).view(dtype_of(element))[..., 0]
    return tensor_of(Data(values, element, None if parts.origins is None else parts.origins.max(-2)), result.sizes[:-1])
