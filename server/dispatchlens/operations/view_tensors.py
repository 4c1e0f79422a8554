"""Runs a call to look at the tensors of one site, beside a reference's if the two have been compared."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from dispatchlens.errors import Error, UsageError
from dispatchlens.operations.drift import RecordedReference
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.execution import execute, job_for, prepare_call
from dispatchlens.workspace.selections import Selection, selected_offsets
from dispatchlens.workspace.sources import Source
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.kernels.context import STRUCTURED_DIALECTS
from dispatchlens_analyses.model.functions import FUNCTIONS
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.positions import cited
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.protocol.captures import Capture
from dispatchlens_hal.protocol.common import Data
from dispatchlens_hal.protocol.drifts import Partner
from dispatchlens_hal.protocol.requests import CaptureRequest

MOST_CAPTURED_BYTES = 1 << 30


class Wanted(NamedTuple):
    """Whose tensors a user wants: those of the site at a position among the program's, or else the function's."""

    site: int | None = None
    op: Op | None = None
    """The op under the cursor, in the user's text."""
    note: str | None = None


def view_tensors(
    workspace: Workspace,
    call: CallSpec,
    site: int | None,
    execution: int,
    folder: Path,
    reference: RecordedReference | None = None,
    partners: Sequence[Partner] = (),
) -> Capture:
    """Returns the tensors of one execution of a site, whose files are in the folder."""
    resolved = prepare_call(workspace, call)
    site_count = len(resolved.source.program.sites)
    if site is not None and site >= site_count:
        raise UsageError(f"there is no site {site}; the program has {counted(site_count, 'site')}, counted from 0")
    if reference:
        resolved = dataclasses.replace(resolved, requested_inputs=reference.our_inputs)
    request = CaptureRequest(
        job=job_for(resolved),
        site=site,
        execution=execution,
        folder=str(folder),
        most_bytes=MOST_CAPTURED_BYTES,
        reference=reference.recording if reference else None,
        partners=partners,
        on_iree=reference.our_iree if reference else None,
    )
    capture = execute(workspace, request)
    # A comparison makes up its inputs itself, so that the worker takes them for the user's.
    is_synthetic = reference is not None and reference.data is Data.SYNTHETIC
    return msgspec.structs.replace(capture, data=Data.SYNTHETIC) if is_synthetic else capture


def wanted_at(source: Source, selection: Selection) -> Wanted:
    """Returns what the first selected line is about. A line that belongs to no dispatch stands for its function."""
    if not selection.spans:
        return Wanted()
    file = source.original or source
    start, end = selection.spans[0]
    line = file.document.text[start : min(end, file.document.lines.end_of(file.document.lines.line_of(start)))]
    op = file.program.chunk.op_at(start + len(line) - len(line.lstrip()))
    if source.original:
        return _wanted_in_input_program(source, op)
    try:
        offsets = selected_offsets(source, Selection(spans=((start, end),))) or frozenset()
    except Error:
        return Wanted()
    numbers = (number for number, site in enumerate(source.program.sites) if site.op.start in offsets)
    return Wanted(next(numbers, None), op)


def _wanted_in_input_program(source: Source, op: Op | None) -> Wanted:
    """Returns the site that computes an op. That is the last that it became, or the one that it was fused into."""
    while op and op.parent and op.parent.name.startswith((*STRUCTURED_DIALECTS, "stablehlo.reduce")):
        op = op.parent
    if op is None or not op.results or op.name in FUNCTIONS:
        return Wanted()
    program = source.program
    starts = [source.own_offset(site.op.start) for site in program.sites]
    if own := [number for number, start in enumerate(starts) if op.start <= start < op.end]:
        return Wanted(own[-1], op)

    # Equal kernels are merged, and keep the places of the first. So this finds only some of the ops that were fused.
    subject = f"the op at {cited((source.original or source).place(op.start).line)}"
    exports = [program.export_at(site) for site in program.sites]
    for export in dict.fromkeys(exports):
        inner_ops = filter(_computes, export.function.walk()) if export and export.function else ()
        if fused := [inner for inner in inner_ops if op.start <= source.own_offset(inner.start) < op.end]:
            has_tensor = any(inner.name.startswith(STRUCTURED_DIALECTS) for inner in fused)
            note = f"IREE has fused {subject} into this dispatch, and makes no tensor of it."
            return Wanted(exports.index(export), op, None if has_tensor else note)
    later = [(start, number) for number, start in enumerate(starts) if start >= op.end]
    note = f"IREE has fused or folded {subject}, so these are the tensors of the next dispatch, or of the function."
    return Wanted(min(later)[1] if later else None, None, note)


def _computes(op: Op) -> bool:
    """Returns whether an op of a kernel is a structured op other than a fill, or is in the body of one."""
    is_structured = any(each.name.startswith(STRUCTURED_DIALECTS) for each in (op, op.parent) if each)
    return is_structured and bool(op.results) and op.name != "linalg.fill"


def chosen_tensor(source: Source, capture: Capture, op: Op | None) -> int:
    """Returns the position of the tensor that an op of the user's text makes or is inside of, or else the first."""
    file = source.original or source
    holders = {each.start for each in (op, *op.ancestors())} if op else set()
    for number, tensor in enumerate(capture.tensors):
        own = None if tensor.op_offset is None else file.program.chunk.op_at(source.own_offset(tensor.op_offset))
        if own and own.results and own.start in holders:
            return number
    return 0
