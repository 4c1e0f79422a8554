"""The entry point. Whatever goes wrong ends in a message and an exit status."""

import atexit
import contextlib
import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from dispatchlens.cli.outputs import reserve_outputs
from dispatchlens.cli.parser import command_named, parse_command_line
from dispatchlens.errors import Error
from dispatchlens.workspace.access import Access

_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_RECURSION_LIMIT = 20_000  # Regions may nest 500 deep, and so may expressions.
_COLLECTOR_THRESHOLDS = (2_000_000, 5, 10)  # Reading makes millions of objects that all stay alive.


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command that the arguments name, and returns its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    _prepare_process()
    # Typing a command allows it to execute. Only settings files, and files that can run code, wait for `--trust`.
    access = Access(may_execute=True)
    try:
        with contextlib.closing(access):
            options = parse_command_line(words, access)
            access.trusts_files = vars(options).get("trust", False)
            command = command_named(options.command)
            if options.command != "serve":  # The server just dies, which ends its children too.
                _interrupt_on_signals(access)
            reserve_outputs(command, options)
            status = command.run(options)
        sys.stdout.flush()
    except Error as error:
        return _fail(str(error) if error.place else f"dispatchlens: {error}", error.exit_status)
    except BrokenPipeError:
        _abandon_standard_output()
        return 1
    except OSError as error:
        _abandon_standard_output()
        subject = error.filename or ("cannot write the output" if error.errno in _FULL_DISK else "the system refused")
        return _fail(f"dispatchlens: error: {subject}: {error.strerror or error}")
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


def _interrupt_on_signals(access: Access) -> None:
    """Makes every request to end act as Ctrl-C does, so that the command cleans up. `nohup` still holds."""

    def interrupt(number: int, frame: object) -> None:
        for other in handled:
            signal.signal(other, signal.SIG_IGN)  # A second signal must not cut the cleaning up short.
        access.processes.cancel()  # Other threads may be waiting for tools.
        raise KeyboardInterrupt

    present = (number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP"))
    handled = [number for number in present if signal.getsignal(number) != signal.SIG_IGN]
    for number in handled:
        signal.signal(number, interrupt)


def _abandon_standard_output() -> None:
    """Python flushes standard output again as it exits, which would print a second error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, status: int = 1) -> int:
    with contextlib.suppress(OSError):  # The terminal may be gone.
        print(message, file=sys.stderr)
    return status
