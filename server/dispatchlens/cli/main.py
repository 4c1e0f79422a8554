"""The entry point. Whatever goes wrong ends in a message and an exit status."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from dispatchlens.cli.overwriting import refuse_lossy_outputs
from dispatchlens.cli.parser import command_named, parse_command_line
from dispatchlens.errors import Error

_RECURSION_LIMIT = 20_000  # Regions may nest 500 deep, and so may expressions.
_COLLECTOR_THRESHOLDS = (2_000_000, 5, 10)  # Reading makes millions of objects that all stay alive.


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command that the arguments name, and returns its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    _prepare_process()
    try:
        options = parse_command_line(words)
        command = command_named(options.command)
        refuse_lossy_outputs(options, may_replace_file=command.is_rewrite)
        status = command.run(options)
        sys.stdout.flush()
    except Error as error:
        return _fail(str(error) if error.place else f"dispatchlens: {error}", error.exit_status)
    except BrokenPipeError:
        # Python flushes standard output again as it exits, which would print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return _fail("dispatchlens: interrupted")
    except MemoryError:
        return _fail("dispatchlens: error: out of memory")
    except Exception as error:
        if os.environ.get("DISPATCHLENS_DEBUG"):
            raise
        advice = "set DISPATCHLENS_DEBUG=1 to see where"
        return _fail(f"dispatchlens: internal error: {type(error).__name__}: {error} ({advice})")
    return status


def _prepare_process() -> None:
    atexit.register(gc.freeze)  # Python's last collection would visit every object, only to end the process.
    sys.setrecursionlimit(_RECURSION_LIMIT)
    gc.set_threshold(*_COLLECTOR_THRESHOLDS)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle threads would spin beside the worker's.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")


def _fail(message: str, status: int = 1) -> int:
    print(message, file=sys.stderr)
    return status
