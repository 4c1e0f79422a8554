"""Ends a worker together with the tools that it has started."""

import contextlib
import os
import signal


def end_process_group(pid: int) -> None:
    """Kills the group that a process leads or, where the system has no groups, the process and its descendants."""
    if hasattr(os, "killpg"):
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        return
    import psutil

    with contextlib.suppress(psutil.Error):
        leader = psutil.Process(pid)
        for process in (*leader.children(recursive=True), leader):
            with contextlib.suppress(psutil.Error):
                process.kill()
