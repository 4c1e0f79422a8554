"""Hands the dispatch of a kernel in the middle of code generation to the stepper. That takes no time worth showing."""

from collections.abc import Sequence
from dataclasses import replace

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.symbolic.nodes import Index
from dispatchlens_hal.device.memory import DeviceMemory, OutOfBoundsError
from dispatchlens_hal.stepping.bindings import Span
from dispatchlens_hal.stepping.faults import FaultKind
from dispatchlens_hal.stepping.launching import Operands, Options, Outcome, step_kernel


def operands_of(dispatch: Dispatch, memory: DeviceMemory) -> Operands:
    """Returns what a dispatch gives to its kernel. The bindings are the device's own memory."""

    def numbers(sizes: Sequence[Index]) -> list[int]:
        known = [size for size in sizes if isinstance(size, int)]
        if len(known) < len(sizes):
            raise ProgramError("the workload of this dispatch is not known", dispatch.op)
        return known

    bindings = [memory.bytes_of(bound.range, dispatch.op) for bound in dispatch.ranges]
    grid = None if dispatch.grid is None else numbers(dispatch.grid)
    return Operands(bindings, dispatch.constants, numbers(dispatch.workload), grid)


def simulate(dispatch: Command, memory: DeviceMemory, options: Options | None = None) -> Outcome:
    """Runs a dispatch op by op. Raises `RefusalError` if that cannot be done."""
    assert isinstance(dispatch, Dispatch) and dispatch.export

    def load_weights(span: Span) -> None:
        bound = dispatch.ranges[span.binding]
        whole = memory.region_of(bound.range, dispatch.op)
        region = whole.part(max(span.start, 0), min(span.end, whole.length))
        if bound.access == "wo":
            region.take_gaps()
        else:
            memory.fill_gaps(region, span.element, span.shape, dispatch.op)

    return step_kernel(
        dispatch.export, operands_of(dispatch, memory), replace(options or Options(), on_span=load_weights)
    )


def raise_if_stopped(dispatch: Command, outcome: Outcome) -> None:
    """Raises the fault that ended a kernel, as an error at its site."""
    if fault := outcome.stopped:
        error = OutOfBoundsError if fault.kind is FaultKind.OUT_OF_BOUNDS else ProgramError
        raise error(fault.message, dispatch.op, [fault.op])
