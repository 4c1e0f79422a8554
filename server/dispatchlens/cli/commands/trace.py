"""`dispatchlens trace`."""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import msgspec

from dispatchlens.cli import flags
from dispatchlens.cli.executing import executing_workspace
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.opening import open_workspace
from dispatchlens.cli.printing import show
from dispatchlens.cli.requests import call_from, selection_from
from dispatchlens.errors import UsageError
from dispatchlens.formats.perfetto import perfetto_trace
from dispatchlens.operations.decode_capture import CaptureRecords, DecodeCaptureRequest, decode_capture, records_of
from dispatchlens.operations.trace import TraceRequest, trace
from dispatchlens.wording.traces import capture_table, record_lines, trace_table


def _run(options: Namespace) -> int:
    if options.capture:
        _decode(options)
    elif options.file:
        _trace(options)
    else:
        raise UsageError("trace needs a FILE to run, or a --capture to decode")
    return 0


def _trace(options: Namespace) -> None:
    with executing_workspace(options) as workspace:
        request = TraceRequest(
            call=call_from(options),
            selection=selection_from(options),
            records_memory=options.memory,
            watched_line=options.watch,
            wants_capture=bool(options.save or options.records),
            wants_timeline=bool(options.perfetto),
        )
        result = trace(workspace, request)
    if options.save and result.capture:
        options.access.files.write(Path(options.save), result.capture)
    if options.perfetto:
        options.access.files.write(Path(options.perfetto), perfetto_trace(result.timeline, result.trace.data))
    records = records_of(result.capture) if options.records and result.capture else None
    _show(options, trace_table(result.trace), result.trace, records)


def _decode(options: Namespace) -> None:
    workspace = open_workspace(options) if options.file else None
    decoded = decode_capture(workspace, DecodeCaptureRequest(path=Path(options.capture), with_records=options.records))
    _show(options, capture_table(decoded.summary), decoded.summary, decoded.records)


def _show(options: Namespace, table: Iterable[str], summary: msgspec.Struct, records: CaptureRecords | None) -> None:
    if records:
        show(options, [*table, *record_lines(records.records)], summary, records)
    else:
        show(options, table, summary)


COMMAND = Command(
    summary="Run with instrumentation, or decode a capture.",
    flags=[
        flags.FILE._replace(is_required=False),
        flags.TEXT_OR_JSON,
        Flag("--memory", "record every load and store"),
        Flag("--watch", "summarise the value that is defined at this line of a kernel", "LINE", parse=int),
        flags.RING_SIZE,
        Flag("--save", "write the capture in IREE's format", "PATH.bin", writes="file"),
        Flag("--perfetto", "write a timeline in the Chrome trace format", "PATH.json", writes="file"),
        Flag("--capture", "decode this capture, ours or IREE's, instead of running", "PATH.bin"),
        Flag("--records", "list the records one by one"),
        *flags.SELECTING,
        *flags.CALLING,
        *flags.RUNNING,
        *flags.READING,
    ],
    examples=["model.mlir --memory", "model.mlir --perfetto timeline.json", "--capture capture.bin model.mlir"],
    run=_run,
)
