"""`dispatchlens link`."""

from argparse import Namespace

from dispatchlens.cli import flags
from dispatchlens.cli.flags import Command
from dispatchlens.cli.opening import open_workspace
from dispatchlens.cli.rewrites import deliver_rewrite
from dispatchlens.operations.link import LinkRequest, link


def _run(options: Namespace) -> int:
    rewrite = link(open_workspace(options), LinkRequest(target=options.target))
    deliver_rewrite(options, rewrite)
    return 0


COMMAND = Command(
    summary="Merge executables into one.",
    flags=[flags.FILE, flags.NEW_FILE, flags.TARGET, *flags.READING],
    examples=["model.mlir --output linked.mlir", "model.mlir --target 'llvm*' --output linked.mlir"],
    run=_run,
    is_rewrite=True,
)
