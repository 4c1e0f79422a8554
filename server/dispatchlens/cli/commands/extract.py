"""`dispatchlens extract`."""

from argparse import Namespace

from dispatchlens.cli import flags
from dispatchlens.cli.executing import executing_workspace
from dispatchlens.cli.flags import Command
from dispatchlens.cli.outputs import deliver_folder, reserve_reproducers
from dispatchlens.cli.printing import show
from dispatchlens.cli.requests import call_from, selection_from
from dispatchlens.operations.extract import ExtractRequest, extract


def _run(options: Namespace) -> int:
    reserve_reproducers(options)
    with executing_workspace(options) as workspace:
        extraction = extract(workspace, ExtractRequest(call=call_from(options), selection=selection_from(options)))
    paths = deliver_folder(options, extraction.files)
    show(options, map(str, paths), extraction.report())
    return 0


COMMAND = Command(
    summary="Write a reproducer: one dispatch, its real operands and our results.",
    flags=[
        flags.FILE,
        flags.TEXT_OR_JSON,
        flags.NEW_FOLDER,
        *flags.SELECTING,
        *flags.CALLING,
        *flags.RUNNING,
        *flags.READING,
    ],
    examples=["model.mlir --line 120 --input @x.npy --output bug"],
    run=_run,
)
