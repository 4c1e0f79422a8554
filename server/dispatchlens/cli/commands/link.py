"""`dispatchlens link`."""

from argparse import Namespace
from pathlib import Path

from dispatchlens.cli import flags
from dispatchlens.cli.flags import Command
from dispatchlens.cli.opening import open_workspace
from dispatchlens.cli.printing import deliver
from dispatchlens.operations.link import LinkRequest, link


def _run(options: Namespace) -> int:
    rewrite = link(open_workspace(options), LinkRequest(target=options.target))
    deliver(options.output, rewrite.text(Path(options.output).name))
    return 0


COMMAND = Command(
    summary="Merge executables into one.",
    flags=[flags.FILE, flags.NEW_FILE, flags.TARGET, *flags.READING],
    examples=["model.mlir --output linked.mlir", "model.mlir --target 'llvm*' --output linked.mlir"],
    run=_run,
)
