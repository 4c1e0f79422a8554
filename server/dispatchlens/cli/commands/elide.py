"""`dispatchlens elide`."""

from argparse import Namespace

from dispatchlens.cli import flags
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.opening import settings_for
from dispatchlens.cli.outputs import deliver_rewrite, refuse_in_place_if
from dispatchlens.cli.printing import note
from dispatchlens.operations.elide import ElideRequest, elide
from dispatchlens.workspace.settings import parse_size
from dispatchlens.workspace.sources import open_source
from dispatchlens.workspace.workspace import Workspace


def _run(options: Namespace) -> int:
    request = ElideRequest(
        larger_than=parse_size(options.larger_than, "--larger-than"), only_this_chunk=options.chunk is not None
    )
    settings = settings_for(options, options.file)
    workspace = Workspace(
        open_source(options.file, settings, options.access, options.chunk), settings, options.access, on_note=note
    )
    refuse_in_place_if(workspace.file.model is not None, options)
    deliver_rewrite(options, elide(workspace, request))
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
