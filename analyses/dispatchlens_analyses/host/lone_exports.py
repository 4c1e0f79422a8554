"""Dispatches of exports that nothing in their file dispatches."""

from collections.abc import Mapping

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import BoundRange, Constant, Dispatch
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.kernels.ir import GRID_SLOTS, Kernel
from dispatchlens_analyses.model.executables import Export
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import Part


def without_site(export: Export) -> Dispatch:
    """Returns a dispatch of an export that nothing dispatches. Its push constants are zero."""
    op = export.op or export.executable
    sizes = _binding_sizes(export.kernel, op)
    binding_count = max(sizes, default=-1) + 1
    bindings = [BoundRange(synthetic_buffer(sizes.get(binding, 0), op), "rw") for binding in range(binding_count)]
    constant_count = max(export.kernel.parameters, default=0) + 1 - GRID_SLOTS
    return Dispatch(op, 1, export, (), [Constant(0, "i32")] * constant_count, bindings)


def _binding_sizes(kernel: Kernel, op: Op) -> Mapping[int, int]:
    """Returns how many bytes of each binding a kernel uses, if offsets that come from push constants are zero."""
    sizes: dict[int, int] = {}
    for span in kernel.spans:
        if not isinstance(span.byte_length, int):
            raise ProgramError("its sizes come from push constants, and this file has no site that gives them", op)
        start = max(span.offset, 0) if isinstance(span.offset, int) else 0
        binding = span.binding or 0
        sizes[binding] = max(sizes.get(binding, 0), start + span.byte_length)
    return sizes


def synthetic_buffer(size: int, op: Op) -> Range:
    """Returns a constant whose bytes are missing, so that the device makes them up when it learns their type."""
    return Allocation(size, "constant", op, [Part(0, size, None)]).whole
