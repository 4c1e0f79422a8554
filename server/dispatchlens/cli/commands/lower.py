"""`dispatchlens lower`."""

from argparse import Namespace

from dispatchlens.cli import flags
from dispatchlens.cli.flags import Command
from dispatchlens.cli.opening import open_workspace
from dispatchlens.cli.printing import complain, show
from dispatchlens.cli.requests import call_from
from dispatchlens.operations.lower import LowerRequest, lower
from dispatchlens.wording.lowerings import lowering_table


def _run(options: Namespace) -> int:
    lowering = lower(open_workspace(options), LowerRequest(call=call_from(options)))
    for warning in (*lowering.warnings, *lowering.not_evaluated):
        complain("warning", warning)
    show(options, lowering_table(lowering), lowering)
    return 0


COMMAND = Command(
    summary="List the allocations and commands that a function records.",
    flags=[flags.FILE, flags.TEXT_OR_JSON, *flags.CALLING, *flags.READING],
    examples=["model.flow.mlir"],
    run=_run,
)
