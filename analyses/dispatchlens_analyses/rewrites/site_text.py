"""One dispatch written out as host code again, on a buffer of its own. `flow_text` does this for the flow phase."""

from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.host.arguments import is_benchmark
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.values import Range
from dispatchlens_analyses.model.executables import EARLIER_PHASE, Export
from dispatchlens_analyses.model.functions import enclosing_function
from dispatchlens_analyses.rewrites.hosting import hosted_path
from dispatchlens_analyses.rewrites.mlir_text import Constants, block
from dispatchlens_analyses.symbolic.nodes import Index, bounds
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_text

SLOT_ALIGNMENT = 256
_COUNTS_WORKGROUPS = "hal.executable.calculate_workgroups"


class Slot(NamedTuple):
    """Where one binding lies in the buffer, in bytes."""

    offset: int
    length: int


class Slots(NamedTuple):
    """A layout of all bindings of a dispatch in one buffer. Bindings of the same range share a slot."""

    ranges: tuple[Slot, ...]  # One for each binding.
    size: int  # Of the buffer.


def why_not_standalone(site: Op, exports: Sequence[Export]) -> str | None:
    """Returns why a site cannot be written out apart from its program, or None if it can."""
    is_lone_export = any(site is export.op for export in exports)
    if site.name not in ("stream.cmd.dispatch", "flow.dispatch") and not is_lone_export and not _is_benchmarked(site):
        return f"{site.name} cannot stand alone; {EARLIER_PHASE}"
    if any(ancestor.name == "flow.ex.stream.fragment" for ancestor in site.ancestors()):
        return "a dispatch in a stream fragment cannot stand alone"
    if not exports:
        return "its executable is not in this file"
    return None


def _is_benchmarked(site: Op) -> bool:
    """Returns whether a site is that of a dispatch benchmark, which states its workload and not just a grid."""
    function = enclosing_function(site)
    return function is not None and is_benchmark(function) and function.holds_any((_COUNTS_WORKGROUPS,))


def least_value(size: Index) -> int:
    """Returns a size if it is a number, and otherwise the least that it can be."""
    least, _ = bounds(size)
    return least


def export_of(dispatch: Dispatch) -> Export:
    """Returns the export of a dispatch that `why_not_standalone` has accepted."""
    assert dispatch.export is not None
    return dispatch.export


def slots_of(dispatch: Dispatch) -> Slots:
    """Lays out the bindings of a dispatch one after the other, each at an aligned offset."""
    offsets: dict[Range, int] = {}
    slots = []
    end = 0
    for binding in dispatch.bindings:
        placed = binding.range.placed
        length = least_value(placed.length)
        if placed not in offsets:
            offsets[placed] = end
            padding = -length % SLOT_ALIGNMENT
            end += length + padding
        slots.append(Slot(offsets[placed], length))
    return Slots(tuple(slots), size=max(end, SLOT_ALIGNMENT))


def reference_of(dispatch: Dispatch) -> str:
    """Returns the reference to a dispatch's export. It leaves out the variant if the site does, as old releases ask."""
    path = hosted_path(export_of(dispatch))
    view = dispatch.op.view_or_none
    stated = view.listed("entry_points") if view else ()
    if stated and stated[0].count("::") == 1:
        return symbol_text(path[0], path[-1])
    return symbol_text(*path)


def callee_text(dispatch: Dispatch, constants: Constants) -> str:
    """Returns the export and the workload of a dispatch, such as `@executable::@export[%c4, %c8]`."""
    if not dispatch.workload:
        return reference_of(dispatch)
    return f"{reference_of(dispatch)}[{constants.names(dispatch.workload)}]"


def stream_dispatch(dispatch: Dispatch, buffer: str, buffer_type: str, constants: Constants) -> str:
    """Returns a `stream.cmd.dispatch` whose bindings are the slots of one captured resource."""
    operands = _scalar_operands(dispatch, constants)
    bindings = []
    for binding, slot in zip(dispatch.bindings, slots_of(dispatch).ranges):
        byte_range = f"{constants.name(slot.offset)} for {constants.name(slot.length)}"
        bindings.append(f"{binding.access} {buffer}[{byte_range}] : {buffer_type}")
    opening = f"stream.cmd.dispatch {callee_text(dispatch, constants)}{operands}"
    view = dispatch.op.view_or_none
    ordinals = view.attribute("hal.interface.bindings") if view else None
    attributes = f" attributes {{hal.interface.bindings = {ordinals}}}" if ordinals else ""
    return block(opening, [",\n".join(bindings)], attributes)


def _scalar_operands(dispatch: Dispatch, constants: Constants) -> str:
    if not dispatch.constants:
        return ""
    names = ", ".join(constants.name(operand.value, operand.type) for operand in dispatch.constants)
    types = ", ".join(operand.type for operand in dispatch.constants)
    return f"({names} : {types})"
