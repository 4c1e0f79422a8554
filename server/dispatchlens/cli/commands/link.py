"""`dispatchlens link`."""

from argparse import Namespace
from pathlib import Path

from dispatchlens.cli import flags
from dispatchlens.cli.flags import Command
from dispatchlens.cli.opening import open_workspace
from dispatchlens.cli.outputs import deliver_rewrite, refuse_in_place_if
from dispatchlens.operations.link import LinkRequest, link


def _run(options: Namespace) -> int:
    workspace = open_workspace(options)
    refuse_in_place_if(workspace.file.is_input_program, options)
    rewrite = link(workspace, LinkRequest(target=options.target))
    deliver_rewrite(options, rewrite.text(Path(options.output).name))
    return 0


COMMAND = Command(
    summary="Merge executables into one.",
    flags=[flags.FILE, flags.NEW_FILE, flags.TARGET, *flags.READING],
    examples=["model.mlir --output linked.mlir", "model.mlir --target 'llvm*' --output linked.mlir"],
    run=_run,
    is_rewrite=True,
)
