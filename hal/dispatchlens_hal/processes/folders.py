"""Temporary folders that are removed however this process ends."""

import os
import shutil
import tempfile
import time
import weakref
from pathlib import Path

from dispatchlens_hal.processes.children import Child, start_guard

# A process that was killed a moment ago may still add a file, so removing a folder can take a second attempt.
_SECONDS_BETWEEN_ATTEMPTS = 0.1
_GUARD_STATEMENT = (
    f"import shutil, time; time.sleep({_SECONDS_BETWEEN_ATTEMPTS}); shutil.rmtree(sys.argv[1], ignore_errors=True)"
)


class TemporaryFolder:
    """A new folder, by default in the system's temporary folder. Raises `OSError` if it cannot be made.

    It goes when it is closed or collected. Unless `is_guarded` is off, it also goes when this process is killed.
    """

    def __init__(self, parent: Path | None = None, *, is_guarded: bool = True) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="dispatchlens-", dir=parent)).absolute()
        guard = guard_folder(self.path) if is_guarded else None
        self.close = weakref.finalize(self, _remove, self.path, guard, os.getpid())

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *exception: object) -> None:
        self.close()


def guard_folder(path: Path) -> Child:
    """Starts a process that removes a folder once this process has ended."""
    return start_guard(_GUARD_STATEMENT, str(path))


def _remove(path: Path, guard: Child | None, owner_pid: int) -> None:
    if os.getpid() != owner_pid:
        return  # This is a forked child, and its parent still needs the folder.
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        time.sleep(_SECONDS_BETWEEN_ATTEMPTS)
        shutil.rmtree(path, ignore_errors=True)
    if guard:
        guard.close()
