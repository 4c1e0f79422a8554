"""`trace --capture`: summarises a capture of dispatch instrumentation, ours or IREE's."""

from collections import defaultdict, deque
from pathlib import Path

import msgspec
from msgspec.structs import replace

from dispatchlens.errors import Error
from dispatchlens.workspace.files import read_file
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.captures import CaptureSummary, Record, capture_summary, read_capture
from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.rewrites.instrumenting import instrumented_sites
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.positions import Line


class DecodeCaptureRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the summary of the capture in a file."""

    path: Path
    with_records: bool = False


class CaptureRecords(msgspec.Struct, frozen=True, kw_only=True):
    """The records of a capture, one by one."""

    records: list[Record]
    """The records that the ring still holds, oldest first."""


class DecodedCapture(msgspec.Struct, frozen=True, kw_only=True):
    """A capture's summary, and its records if they were asked for."""

    summary: CaptureSummary
    records: CaptureRecords | None


def decode_capture(workspace: Workspace | None, request: DecodeCaptureRequest) -> DecodedCapture:
    """Returns what a capture holds. With the workspace of the program that it came from, its sites have lines."""
    content = workspace.files.read(request.path) if workspace else read_file(request.path)
    try:
        summary = capture_summary(read_capture(content))
    except InputError as error:
        raise Error(f"{request.path}: {error.message}") from None
    return DecodedCapture(
        summary=_with_lines(summary, workspace) if workspace else summary,
        records=records_of(content) if request.with_records else None,
    )


def records_of(capture: bytes) -> CaptureRecords:
    """Returns the records of a capture that is known to be sound."""
    return CaptureRecords(records=list(read_capture(capture).decode()))


def _with_lines(summary: CaptureSummary, workspace: Workspace) -> CaptureSummary:
    """Matches the sites of each export in order, since a capture names only the export."""
    source = workspace.source
    lines: dict[str, deque[Line]] = defaultdict(deque)
    with source.placing_errors():
        for site, export in instrumented_sites(source.program):
            lines[export.name].append(source.line(site.op))
    sites = [replace(site, line=lines[site.export].popleft()) if lines[site.export] else site for site in summary.sites]
    if missing := sum(site.line is None for site in sites):
        workspace.note(f"{source.name} lacks {counted(missing, 'site')} of the capture")
    return replace(summary, sites=sites)
