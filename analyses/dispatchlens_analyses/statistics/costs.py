"""What one command costs, and exactly which bytes it touches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.values import Range, array_type_text
from dispatchlens_analyses.host.workgroups import stated_grid
from dispatchlens_analyses.kernels.ir import Kernel
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.symbolic.nodes import Index, Node, bounds, first_unknown, total, unknown
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_grammar.tree import Op

_WORKERS = ("linalg.", "iree_linalg_ext.", "tensor.pad", "tensor.concat", "iree_encoding.")


class Access(NamedTuple):
    range: Range  # As placed in memory.
    is_write: bool
    size: Index  # The bytes of the range that are touched.
    is_exact: bool  # Whether that is surely all of them.
    binding: int | None = None
    type: str | None = None


class Cost(NamedTuple):
    flops: Index
    bytes_read: Index
    bytes_written: Index
    accesses: Sequence[Access]
    root: Op | None = None  # The op that does most of the work.

    @property
    def bytes(self) -> Index:
        return self.bytes_read + self.bytes_written

    @property
    def intensity(self) -> float | None:
        is_known = isinstance(self.flops, int) and isinstance(self.bytes, int) and self.bytes > 0
        return bounds(self.flops)[0] / bounds(self.bytes)[0] if is_known else None

    @property
    def why_unknown(self) -> str | None:
        missing = first_unknown((self.flops, self.bytes))
        return str(missing.detail) if missing else None


def parameter_values(dispatch: Dispatch, kernel: Kernel) -> dict[Node, Any]:
    """What `evaluate` needs to know for a kernel's expressions at this dispatch."""
    grid = (stated_grid(dispatch) if kernel.uses_grid else None) or (1, 1, 1)
    given = [*[*grid, 1, 1][:3], *(constant.value for constant in dispatch.constants)]
    values = [each if isinstance(each, int | float | Node) else unknown("an operand is no number") for each in given]
    return {parameter: values[slot] for slot, parameter in kernel.parameters.items() if slot < len(values)}


def cost_of(command: Command) -> Cost:
    if not isinstance(command, Dispatch):
        return _from_accesses(0, _stated_accesses(command, True))
    if "cost" not in command.memo:
        try:
            if command.export is None:
                raise ProgramError("its executable is not in this file")
            command.memo["cost"] = _kernel_cost(command, command.export)
        except ProgramError as error:
            missing = unknown(error.message)
            command.memo["cost"] = Cost(missing, missing, missing, _stated_accesses(command, False))
    cost: Cost = command.memo["cost"]
    return cost


def root_op(export: Export) -> Op | None:
    """Without sizes: the last op that does work, or else the last that moves data."""
    ops = [op for op in export.function.walk() if op.name.startswith(_WORKERS)] if export.function else []
    ops = [op for op in ops if not op.name.endswith((".yield", ".index"))]
    return next((op for op in reversed(ops) if op.name != "linalg.fill"), ops[-1] if ops else None)


def _kernel_cost(dispatch: Dispatch, export: Export) -> Cost:
    kernel = export.kernel
    known = parameter_values(dispatch, kernel)
    accesses = []
    for footprint in export.footprints:
        span = footprint.span
        if span.binding is None or span.binding >= len(dispatch.bindings):
            raise ProgramError(f"the site has no binding {span.binding}")
        start, end, size = (evaluate(each, known) for each in (footprint.start, footprint.end, footprint.size))
        bound = dispatch.bindings[span.binding].range.placed
        is_placed = not first_unknown((start, end))
        place = bound.part(start, end - start) if is_placed else bound
        kind = array_type_text([evaluate(each, known) for each in span.shape], span.element)
        accesses.append(Access(place, footprint.is_write, size, is_placed and footprint.is_exact, span.binding, kind))
    work = {op: evaluate(flops, known) for op, flops in kernel.work.items()}
    heaviest = max((op for op in work if work[op] != 0), key=lambda op: bounds(work[op])[1], default=None)
    return _from_accesses(total(work.values()), accesses, heaviest or root_op(export))


def _stated_accesses(command: Command, is_exact: bool) -> list[Access]:
    return [
        Access(bound.range.placed, is_write, bound.range.length, is_exact, position)
        for position, bound in enumerate(command.ranges)
        for is_write, mode in ((False, "wo"), (True, "ro"))
        if bound.access != mode
    ]


def _from_accesses(flops: Index, accesses: Sequence[Access], root: Op | None = None) -> Cost:
    """A tensor that is bound twice counts once."""
    read, written = ({(each.range, each.size) for each in accesses if each.is_write == side} for side in (False, True))
    return Cost(flops, total(size for _, size in read), total(size for _, size in written), accesses, root)
