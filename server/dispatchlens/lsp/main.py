"""Puts the features together and serves."""

import gc
import importlib
import logging
import sys
from typing import Any, BinaryIO, NoReturn

from lsprotocol import types

from dispatchlens.lsp.server import server

FEATURES = (
    "lifecycle",
    "hints",
    "hover",
    "actions",
    "commands",
    "navigation",
    "calls",
    "outline",
    "completion",
    "tokens",
)


def run_server(source: BinaryIO, sink: BinaryIO) -> NoReturn:
    for feature in FEATURES:
        importlib.import_module(f"dispatchlens.lsp.{feature}")
    # Imported now, as two threads that import one package at once can each find it half done.
    for module in ("dispatchlens_analyses.lints", "dispatchlens_analyses.kernels.lowering", "numpy", "lark"):
        importlib.import_module(module)
    has_shut_down = []
    server.feature(types.SHUTDOWN)(lambda *_: has_shut_down.append(True))

    @server.instead_of_builtin(types.EXIT)
    def leave(*_: Any) -> None:
        server.end(0 if has_shut_down else 1)

    logging.getLogger("pygls").setLevel(logging.CRITICAL)
    sys.setswitchinterval(0.001)  # The thread that reads requests must not wait long for one that checks.
    gc.freeze()
    server.shutdown = leave  # type: ignore[method-assign]
    server.start_io(source, sink)
    server.end(1)
