"""Makes `fork` safe in a program that uses us from several threads.

A forked child has only the thread that forked. Any other thread leaves its locks held and its imports half done there,
so a fork waits until the other threads are outside our code, or only waiting for a child process.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from typing import Protocol

_LONGEST_WAIT_SECONDS = 60  # The busy thread may itself be waiting for the one that forks.


class Inheritable(Protocol):
    """An object that holds something which a forked child must leave to its parent."""

    def disown(self) -> None:
        """Is called in the child, right after the fork."""


_inheritables = weakref.WeakSet[Inheritable]()
_busy_threads: set[int] = set()
_busy_threads_changed = threading.Condition()


def disown_after_fork(holder: Inheritable) -> None:
    """Has `holder.disown` called in every forked child."""
    _inheritables.add(holder)


def forks_delayed() -> contextlib.AbstractContextManager[None]:
    """Makes a fork in another thread wait until the block ends."""
    return _busy_during_block(True)


def forks_allowed() -> contextlib.AbstractContextManager[None]:
    """Lifts `forks_delayed` for a block that only waits."""
    return _busy_during_block(False)


@contextlib.contextmanager
def _busy_during_block(is_busy: bool) -> Iterator[None]:
    was_busy = threading.get_ident() in _busy_threads
    try:
        _set_busy(is_busy)
        yield
    finally:
        _set_busy(was_busy)


def _set_busy(is_busy: bool) -> None:
    with _busy_threads_changed:
        if is_busy:
            _busy_threads.add(threading.get_ident())
        else:
            _busy_threads.discard(threading.get_ident())
            _busy_threads_changed.notify_all()


def _before_fork() -> None:
    _busy_threads_changed.acquire()
    _busy_threads_changed.wait_for(lambda: _busy_threads <= {threading.get_ident()}, _LONGEST_WAIT_SECONDS)


def _after_fork_in_parent() -> None:
    _busy_threads_changed.release()


def _after_fork_in_child() -> None:
    global _busy_threads_changed
    _busy_threads_changed = threading.Condition()
    _busy_threads.clear()
    for holder in list(_inheritables):
        holder.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
