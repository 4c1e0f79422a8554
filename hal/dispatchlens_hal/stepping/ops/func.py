"""Calls and assertions."""

import functools

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_path, unquote
from dispatchlens_hal.stepping.faults import Fault, FaultKind, RefusalError, StoppedError
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.graphs import ControlFlowGraph
from dispatchlens_hal.stepping.memory import Value
from dispatchlens_hal.stepping.ops.microkernels import MICROKERNELS, call_microkernel
from dispatchlens_hal.stepping.reading import OpReader, Step, steps


@steps("func.call", "util.call")
def call(op: OpReader) -> Step:
    name = symbol_path(op.view.require("callee"))[-1]
    operands = op.view.all("operand")

    @functools.cache
    def body_of(callee: Op) -> ControlFlowGraph:
        return ControlFlowGraph(callee.regions[0])

    def compute(frame: Frame) -> list[Value]:
        arguments = [frame[operand] for operand in operands]
        if name in MICROKERNELS:
            return [call_microkernel(frame, op.source_op, name, arguments)]
        callee = frame.run.find_symbol(name)
        if callee is None or not callee.body:
            raise RefusalError(f"the kernel calls @{name}, which has no body here", op.source_op)
        try:
            return body_of(callee)(Frame(frame.run, frame.instances), arguments)
        except RecursionError:
            raise MalformedError("the calls nest too deeply") from None

    return op.gives_all(compute)


@steps("cf.assert")
def assertion(op: OpReader) -> Step:
    condition = op.view.one("condition")
    message = f"an assertion fails: {unquote(op.view.require('msg'))}"

    def step(frame: Frame) -> None:
        if not frame.data(condition).values.all():
            raise StoppedError(Fault(FaultKind.ASSERTION, op.source_op, message))

    return step
