"""`dispatchlens elide`."""

from argparse import Namespace

from dispatchlens.cli import flags
from dispatchlens.cli.flags import Command, Flag
from dispatchlens.cli.opening import open_whole_file
from dispatchlens.cli.outputs import deliver_rewrite, refuse_in_place_if
from dispatchlens.operations.elide import ElideRequest, elide
from dispatchlens.workspace.settings import parse_size


def _run(options: Namespace) -> int:
    request = ElideRequest(
        larger_than=parse_size(options.larger_than, "--larger-than"), only_this_chunk=options.chunk is not None
    )
    workspace = open_whole_file(options, options.file, options.chunk)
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
