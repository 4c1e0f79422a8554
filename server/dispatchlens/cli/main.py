"""The entry point. Whatever goes wrong ends in a message and an exit status."""

import gc
import importlib
import os
import sys
from collections.abc import Sequence

from dispatchlens.cli.parser import COMMANDS, build_parser
from dispatchlens.errors import Error

_RECURSION = 20_000  # Regions may nest 500 deep, and so may expressions.


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    sys.setrecursionlimit(_RECURSION)
    gc.set_threshold(200_000, 50, 100)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    options = build_parser(words[0] if words else "").parse_args(words)
    try:
        module = importlib.import_module(f"dispatchlens.cli.{COMMANDS[options.command].module}")
        status: int = getattr(module, options.command)(options)
        sys.stdout.flush()
    except Error as error:
        return _fail(str(error) if error.place else f"dispatchlens: {error}", error.exit_status)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return _fail("dispatchlens: interrupted")
    except MemoryError:
        return _fail("dispatchlens: error: out of memory")
    except Exception as error:
        if os.environ.get("DISPATCHLENS_DEBUG"):
            raise
        return _fail(
            f"dispatchlens: internal error: {type(error).__name__}: {error} (set DISPATCHLENS_DEBUG=1 to see where)"
        )
    return status


def _fail(message: str, status: int = 1) -> int:
    print(message, file=sys.stderr)
    return status
