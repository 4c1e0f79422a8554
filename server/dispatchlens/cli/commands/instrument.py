"""`dispatchlens instrument`."""

from argparse import Namespace
from pathlib import Path

from dispatchlens.cli import flags
from dispatchlens.cli.flags import Command
from dispatchlens.cli.opening import open_workspace
from dispatchlens.cli.outputs import deliver_rewrite, refuse_in_place_if
from dispatchlens.operations.instrument import instrument


def _run(options: Namespace) -> int:
    workspace = open_workspace(options)
    refuse_in_place_if(workspace.file.is_input_program, options)
    rewrite = instrument(workspace)
    deliver_rewrite(options, rewrite.text(Path(options.output).name))
    return 0


COMMAND = Command(
    summary="Add dispatch instrumentation to stream IR.",
    flags=[flags.FILE, flags.NEW_FILE, flags.RING_SIZE, *flags.READING],
    examples=["model.mlir --output instrumented.mlir"],
    run=_run,
    is_rewrite=True,
)
