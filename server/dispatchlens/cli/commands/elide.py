"""`dispatchlens elide`."""

from argparse import Namespace

from dispatchlens.cli import flags
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.opening import settings_for
from dispatchlens.cli.printing import deliver, note
from dispatchlens.operations.elide import ElideRequest, elide
from dispatchlens.workspace.settings import parse_size
from dispatchlens.workspace.sources import open_source
from dispatchlens.workspace.workspace import Workspace


def _run(options: Namespace) -> int:
    request = ElideRequest(
        larger_than=parse_size(options.larger_than, "--larger-than"), only_this_chunk=options.chunk is not None
    )
    settings = settings_for(options, options.file)
    workspace = Workspace(open_source(options.file, settings, options.chunk), settings, on_note=note)
    deliver(options.output, elide(workspace, request))
    return 0


COMMAND = Command(
    summary="Copy a file without its large constants.",
    flags=[
        flags.FILE,
        flags.NEW_FILE,
        Flag("--larger-than", "constants up to this size stay (default: 1kib)", "SIZE", default="1kib"),
        *flags.READING,
    ],
    examples=["huge.mlir --output small.mlir"],
    run=_run,
    is_rewrite=True,
)
