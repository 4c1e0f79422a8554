"""`dispatchlens profile`."""

import sys
from argparse import Namespace
from pathlib import Path

from dispatchlens.cli import flags
from dispatchlens.cli.executing import executing_workspace
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.opening import open_workspace
from dispatchlens.cli.outputs import deliver
from dispatchlens.cli.printing import show
from dispatchlens.cli.requests import call_from, selection_from
from dispatchlens.formats.json_reports import as_json, json_bytes
from dispatchlens.operations.profile import ProfileRequest, has_failures, profile
from dispatchlens.wording.profiles import profile_table
from dispatchlens.workspace.sources import Source
from dispatchlens_hal.protocol.profiles import Profile, Status


def _run(options: Namespace) -> int:
    call = call_from(options)
    selection = selection_from(options)
    if options.imported:
        from dispatchlens.operations.import_profile import ImportProfileRequest, import_profile

        workspace = open_workspace(options)
        result = import_profile(
            workspace, ImportProfileRequest(path=Path(options.imported), call=call, selection=selection, by=options.by)
        )
    else:
        with executing_workspace(options) as workspace:
            result = profile(workspace, ProfileRequest(call=call, selection=selection, by=options.by))
    if options.save:
        from dispatchlens.operations.save_profile import saved_form

        deliver(options, options.save, json_bytes(as_json(saved_form(workspace, result, call, selection))))
    show(options, profile_table(result, max(options.top, 0)), result)
    _show_failures(workspace.source, result)
    return 1 if has_failures(result) else 0


def _show_failures(source: Source, result: Profile) -> None:
    """Prints each reason for a failure once, at the first op that has it."""
    offsets: dict[str, int] = {}
    for site in result.dispatches:
        if site.status is Status.FAILED and site.reason:
            offsets.setdefault(site.reason, site.cause.offset if site.cause else site.offset)
    for reason, offset in offsets.items():
        print(source.place(offset).described("error", reason), file=sys.stderr)


COMMAND = Command(
    summary="Time each dispatch, and the whole call.",
    flags=[
        flags.FILE,
        flags.TEXT_OR_JSON,
        flags.BACKEND,
        flags.BY,
        Flag("--save", "also write the profile here, for diff and report", "PATH", writes="file"),
        Flag("--import", "take the times from an iree-profile bundle or its JSON lines", "PATH", dest="imported"),
        Flag("--top", "rows of the table; 0 is all (default: 15)", "N", parse=int, default=15),
        *flags.SELECTING,
        *flags.CALLING,
        *flags.RUNNING,
        *flags.ON_IREE,
        *flags.READING,
    ],
    examples=[
        "model.mlir",
        "model.mlir --by layer",
        "model.mlir --dispatch '*matmul*' --threads 1",
        "model.mlir --backend '*' --save before.json",
        "model.onnx --backend '*' --by layer",
    ],
    run=_run,
)
