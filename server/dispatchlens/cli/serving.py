"""The command that starts the language server."""

import os
from argparse import Namespace


def serve(options: Namespace) -> int:
    # The protocol gets its own descriptors first, so that no stray print can reach it.
    source, sink = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    from dispatchlens.lsp.main import run_server

    return run_server(source, sink)
