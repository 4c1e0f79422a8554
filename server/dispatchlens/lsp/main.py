"""Builds the server from its features, and runs it."""

import asyncio
import gc
import importlib
import logging
import sys
from typing import BinaryIO, NoReturn

from dispatchlens.lsp.commands import table as commands
from dispatchlens.lsp.features import (
    actions,
    calls,
    completion,
    configuration,
    folding,
    hints,
    hover,
    lenses,
    lifecycle,
    live_compiles,
    navigation,
    outline,
    rename,
    selection,
    sites,
    synchronization,
    tensors,
    tokens,
)
from dispatchlens.lsp.server import LensServer
from dispatchlens.lsp.streams import serve

FEATURES = (
    lifecycle,
    configuration,
    synchronization,
    live_compiles,
    hints,
    hover,
    lenses,
    actions,
    navigation,
    rename,
    calls,
    outline,
    folding,
    selection,
    completion,
    tokens,
    sites,
    tensors,
    commands,
)

# Elsewhere these are imported on first use. Two threads that do so at once can each find a package half done.
_IMPORTED_BEFORE_THREADS = ("dispatchlens_analyses.lints", "dispatchlens_analyses.kernels.lowering", "numpy", "lark")
# A request passes through several threads, and each waits this long for one that is analysing.
_THREAD_TURN_SECONDS = 0.0005


def run_server(source: BinaryIO, sink: BinaryIO) -> NoReturn:
    """Serves one editor on a pair of streams, and ends the process with the session."""
    server = LensServer()
    for feature in FEATURES:
        feature.register(server)
    for module in _IMPORTED_BEFORE_THREADS:
        importlib.import_module(module)
    logging.getLogger("pygls").setLevel(logging.CRITICAL)
    sys.setswitchinterval(_THREAD_TURN_SECONDS)
    gc.freeze()  # Later collections then skip all that has been imported.
    asyncio.run(serve(server, source, sink))
