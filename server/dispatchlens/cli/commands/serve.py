"""`dispatchlens serve`."""

import os
from argparse import Namespace

from dispatchlens.cli.flags import Command, Flag

_STANDARD_INPUT = 0
_STANDARD_OUTPUT = 1
_STANDARD_ERROR = 2


def _run(options: Namespace) -> int:
    # The protocol gets descriptors of its own first, so that no stray print or read can reach it.
    source = os.fdopen(os.dup(_STANDARD_INPUT), "rb")
    sink = os.fdopen(os.dup(_STANDARD_OUTPUT), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STANDARD_INPUT)
    os.dup2(_STANDARD_ERROR, _STANDARD_OUTPUT)
    from dispatchlens.lsp.main import run_server

    return run_server(source, sink)


COMMAND = Command(
    summary="Run the language server on standard input and output.",
    flags=[Flag("--stdio", "accepted, for editors that add it")],
    examples=[""],
    run=_run,
)
