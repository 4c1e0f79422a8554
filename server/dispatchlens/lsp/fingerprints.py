"""Tells which measurements still hold, by comparing an op's fingerprint with the one that it had when measured."""

import functools
from collections.abc import Iterator

from dispatchlens.lsp.documents import OpenDocument, program_at
from dispatchlens.lsp.measurements import OPTIMIZATION, RELATIVE_ERROR, DriftRun, Fingerprint, Measurement, Reach
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.dry_runs import executions
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.model.structure import structure_of
from dispatchlens_analyses.symbolic.nodes import Node
from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.protocol.optimizations import Optimization
from dispatchlens_native.cache import digest

_DIGEST_KEY = "digest"  # In the cache of a chunk, which every edit clears.


def current_measurements(document: OpenDocument, code: str | None = None) -> Iterator[tuple[Measurement, Op]]:
    """Yields each measurement that still holds, with its op. `code` picks one kind."""
    for measurement in document.measurements.items:
        offset = measurement.mark.offset
        if offset is None or code not in (None, measurement.message.code):
            continue
        op = document.op_at(offset)
        if op and marked_offset(op) == offset and _holds(document, measurement, op):
            yield measurement, op


def measurements_at(document: OpenDocument, op: Op) -> list[Measurement]:
    """Returns the measurements of one op that still hold."""
    marked_here = document.measurements.at(marked_offset(op))
    return [measurement for measurement in marked_here if _holds(document, measurement, op)]


def current_drift(document: OpenDocument) -> DriftRun | None:
    """Returns the latest comparison with a reference, unless the text, the inputs or the settings have changed."""
    return document.measurements.drift if any(current_measurements(document, RELATIVE_ERROR)) else None


def current_optimization(document: OpenDocument) -> Optimization | None:
    return document.measurements.optimization if any(current_measurements(document, OPTIMIZATION)) else None


def _holds(document: OpenDocument, measurement: Measurement, op: Op) -> bool:
    return fingerprint(document, op, measurement.fingerprint.reach) == measurement.fingerprint


def marked_offset(op: Op) -> int:
    """Returns where an op's mark goes: at its name, so that renaming its results does not void the mark."""
    name_start, _ = op.name_span
    return name_start


def fingerprint(document: OpenDocument, op: Op, reach: Reach) -> Fingerprint:
    """Returns a value that changes with whatever could change a measurement of the op."""
    program = program_at(op)
    site = program.site_of(op)
    if site and reach is Reach.SITE:
        subject = _site_fingerprint(document, program, site)
    else:
        subject = (_program_digest(program), sorted(document.input_specs().items()))
    return Fingerprint(reach, digest(repr(subject), repr(document.run_settings)))


def _program_digest(program: Program) -> str:
    """Returns a digest of a module's text without its comments, locations and layout."""
    chunk = program.chunk
    if _DIGEST_KEY not in chunk.cache:
        parts = [*chunk.aliases.values(), *program.declarations]
        chunk.cache[_DIGEST_KEY] = digest(
            *(own_cache(op, _DIGEST_KEY, functools.partial(_digest_of, op)) for op in parts)
        )
    return str(chunk.cache[_DIGEST_KEY])


def _digest_of(op: Op) -> str:
    return digest("".join(without_noise(op.source.decode("latin-1")).split()))


def _site_fingerprint(document: OpenDocument, program: Program, site: Site) -> object:
    export = program.export_at(site)
    kernel = structure_of(export.executable) if export else None
    _, dispatches = executions(program, site, document.input_shapes(program))
    sizes = _sizes_of(dispatches[0]) if dispatches else None
    return structure_of(site.op), kernel, sizes


def _sizes_of(dispatch: Dispatch) -> object:
    sizes = (*dispatch.workload, *dispatch.constants, *(binding.range.length for binding in dispatch.bindings))
    return [None if isinstance(size, Node) else size for size in sizes]
