"""Ends a worker together with the tools that it has started."""

import contextlib
import os
import signal


def end_process_group(pid: int) -> None:
    """Kills the group that a process leads or, where the system has no groups, the process alone."""
    with contextlib.suppress(OSError):
        if hasattr(os, "killpg"):
            os.killpg(pid, signal.SIGKILL)
        else:
            os.kill(pid, signal.SIGTERM)
