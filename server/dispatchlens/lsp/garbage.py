"""Decides when Python's cycle collector runs.

Ops lie in reference cycles, and the collector counts objects, not the text and tables that they hold. Left alone, it
would let hundreds of megabytes of edited-away text pile up. A full collection also stops every thread, for long if a
large document is open, so it is made while the user rests.
"""

import asyncio
import gc
from collections.abc import Callable

_SMALLEST_CHARGE = 256 << 10  # Even a one-letter edit drops the analyses of the member around it.
_BUDGET_BYTES = 32 << 20
_BUDGET_DOCUMENTS = 8
# Young collections take a few milliseconds. A full one interrupts the user only after millions of new objects.
_THRESHOLDS = (10_000, 1, 300)
_YOUNG_COLLECTIONS_AT_REST = 30  # After this many, a rest is used for a full one.
_POLL_SECONDS = 1

_uncollected_bytes = 0  # Of the whole process, as the collector is.


def note_discarded(size: int, document_size: int) -> None:
    """Notes that the ops of `size` bytes of text are garbage, and collects once too many of them are."""
    global _uncollected_bytes
    _uncollected_bytes += max(size, _SMALLEST_CHARGE)
    # A collection takes long while a large document is open, so that raises the budget.
    if _uncollected_bytes > _BUDGET_BYTES + _BUDGET_DOCUMENTS * document_size:
        _collect()


async def collect_at_rest(is_at_rest: Callable[[], bool]) -> None:
    gc.set_threshold(*_THRESHOLDS)
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        *_, young_collections = gc.get_count()
        is_worthwhile = young_collections >= _YOUNG_COLLECTIONS_AT_REST or _uncollected_bytes > _BUDGET_BYTES // 2
        if is_worthwhile and is_at_rest():
            _collect()


def _collect() -> None:
    global _uncollected_bytes
    _uncollected_bytes = 0
    gc.collect()
