"""Tells which measurements still hold, by comparing an op's fingerprint with the one that it had when measured."""

import hashlib
from collections.abc import Iterator

from dispatchlens.lsp.documents import OpenDocument, program_at
from dispatchlens.lsp.measurements import Measurement
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.dry_runs import executions
from dispatchlens_analyses.model.executables import EXECUTABLES
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.model.structure import structure_of
from dispatchlens_grammar.tree import Op

_DIGEST_KEY = "digest"  # In the cache of a chunk, which every edit clears.


def current_measurements(document: OpenDocument, code: str | None = None) -> Iterator[tuple[Measurement, Op]]:
    """Yields each measurement that still holds, with its op. `code` picks one kind."""
    for measurement in document.measurements.items:
        offset = measurement.mark.offset
        if offset is None or code not in (None, measurement.message.code):
            continue
        op = document.op_at(offset)
        if op and marked_offset(op) == offset and fingerprint(document, op) == measurement.fingerprint:
            yield measurement, op


def measurements_at(document: OpenDocument, op: Op) -> list[Measurement]:
    """Returns the measurements of one op that still hold."""
    offset = marked_offset(op)
    marked_here = [measurement for measurement in document.measurements.items if measurement.mark.offset == offset]
    if not marked_here:
        return []
    current = fingerprint(document, op)
    return [measurement for measurement in marked_here if measurement.fingerprint == current]


def marked_offset(op: Op) -> int:
    """Returns where an op's mark goes: at its name, so that renaming its results does not void the mark."""
    name_start, _ = op.name_span
    return name_start


def fingerprint(document: OpenDocument, op: Op) -> object:
    """Returns a value that changes with whatever could change a measurement of the op.

    For a site that is the site, its kernel and its sizes. For an op in a kernel it is the executable and the inputs.
    Any other op belongs to an input program, where any edit may change what IREE makes of it.
    """
    program = program_at(op)
    if site := program.site_of(op):
        return _site_fingerprint(document, program, site)
    inputs = repr(document.input_specs())
    if executable := enclosing_executable(op):
        return structure_of(op), structure_of(executable), inputs
    cache = op.anchor.chunk.cache
    if _DIGEST_KEY not in cache:
        cache[_DIGEST_KEY] = hashlib.blake2b(document.text).digest()
    return cache[_DIGEST_KEY], inputs


def enclosing_executable(op: Op) -> Op | None:
    return next((ancestor for ancestor in op.ancestors() if ancestor.name in EXECUTABLES), None)


def _site_fingerprint(document: OpenDocument, program: Program, site: Site) -> object:
    export = program.export_at(site)
    kernel = structure_of(export.executable) if export else None
    _, dispatches = executions(program, site, document.input_shapes(program))
    sizes = _sizes_of(dispatches[0]) if dispatches else None
    return structure_of(site.op), kernel, sizes


def _sizes_of(dispatch: Dispatch) -> object:
    binding_lengths = tuple(binding.range.length for binding in dispatch.bindings)
    return tuple(dispatch.workload), tuple(dispatch.constants), binding_lengths
