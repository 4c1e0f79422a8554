"""What every measurement shares: which sites it is about, and dispatches that stand apart from their program."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import BoundRange, Constant, Dispatch
from dispatchlens_analyses.host.values import Allocation
from dispatchlens_analyses.kernels.ir import GRID_SLOTS
from dispatchlens_analyses.model.executables import Export, exports_of
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.symbolic.nodes import bounds, maximum
from dispatchlens_analyses.symbolic.sizes import why_not_known
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import Part
from dispatchlens_hal.jobs import Job, Json


class Subject(NamedTuple):
    """A site, or in a file that has none, an export."""

    op: Op
    symbol: str
    export: Export | None


def all_subjects(program: Program) -> list[Subject]:
    if program.sites:
        return [Subject(site.op, site.symbol, program.export_at(site)) for site in program.sites]
    exports = (export for executable in program.executables for export in exports_of(executable))
    return [Subject(export.op, export.reference, export) for export in exports if export.op]


def selected(program: Program, job: Job) -> list[Subject]:
    return [each for each in all_subjects(program) if job.selection is None or each.op.start in job.selection]


def place_of(op: Op) -> Json:
    return {"line": op.line, "offset": op.start}


def _made_up(size: int, op: Op) -> Allocation:
    return Allocation(size, "constant", op, [Part(0, size, None)])


def on_synthetic_bindings(dispatch: Dispatch, meanings: dict[str, str]) -> Dispatch:
    """A dispatch from a dry run, on buffers of its own."""
    places = [bound.range.placed for bound in dispatch.bindings]
    numbers = [*(each.value for each in dispatch.constants), *(part for place in places for part in place[1:])]
    if reason := why_not_known(numbers, meanings):
        raise ProgramError(reason, dispatch.op)
    slots = {place: _made_up(bounds(place.length)[0], dispatch.op).whole for place in places}
    return replace(
        dispatch,
        times=1,
        bindings=[BoundRange(slots[place], bound.access) for place, bound in zip(places, dispatch.bindings)],
    )


def without_site(export: Export) -> Dispatch:
    """A dispatch of an export that nothing dispatches. Its push constants are zero."""
    kernel, op = export.kernel, export.op or export.executable
    ends: dict[int, int] = {}
    for span in kernel.spans:
        if not isinstance(span.byte_length, int):
            raise ProgramError("its sizes come from push constants, and this file has no site that gives them", op)
        end = maximum(span.offset if isinstance(span.offset, int) else 0, 0) + span.byte_length
        ends[span.binding or 0] = max(ends.get(span.binding or 0, 0), bounds(end)[0])
    bindings = [
        BoundRange(_made_up(ends.get(ordinal, 0), op).whole, "rw") for ordinal in range(max(ends, default=-1) + 1)
    ]
    constants: Sequence[Constant] = [Constant(0, "i32")] * (max(kernel.parameters, default=0) + 1 - GRID_SLOTS)
    return Dispatch(op, 1, export, (), constants, bindings)
