"""`dispatchlens instrument`."""

from argparse import Namespace

from dispatchlens.cli import flags
from dispatchlens.cli.flags import Command
from dispatchlens.cli.opening import open_workspace
from dispatchlens.cli.rewrites import deliver_rewrite
from dispatchlens.operations.instrument import instrument


def _run(options: Namespace) -> int:
    rewrite = instrument(open_workspace(options))
    deliver_rewrite(options, rewrite)
    return 0


COMMAND = Command(
    summary="Add dispatch instrumentation to stream IR.",
    flags=[flags.FILE, flags.NEW_FILE, flags.RING_SIZE, *flags.READING],
    examples=["model.mlir --output instrumented.mlir"],
    run=_run,
    is_rewrite=True,
)
