"""Lets whoever starts a long analysis pause or end it. An analysis caches only what it has finished."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_at_checkpoint: ContextVar[Callable[[], None] | None] = ContextVar("at_checkpoint", default=None)


def checkpoint() -> None:
    """Gives the caller of the analysis its chance to wait or to raise. A loop over all ops of a function calls this."""
    if interrupt := _at_checkpoint.get():
        interrupt()


@contextlib.contextmanager
def interrupted_by(interrupt: Callable[[], None]) -> Iterator[None]:
    """Has each checkpoint that this thread passes inside the block call a function."""
    token = _at_checkpoint.set(interrupt)
    try:
        yield
    finally:
        _at_checkpoint.reset(token)
