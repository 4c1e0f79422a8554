"""Decides when Python's cycle collector runs.

Ops lie in reference cycles, and the collector counts objects, not the text and tables that they hold. Left alone, it
would let hundreds of megabytes of edited-away text pile up.
"""

import gc

_SMALLEST_CHARGE = 256 << 10  # Even a one-letter edit drops the analyses of the member around it.
_BUDGET_BYTES = 32 << 20
_BUDGET_DOCUMENTS = 8

_uncollected_bytes = 0  # Of the whole process, as the collector is.


def note_discarded(size: int, document_size: int) -> None:
    """Notes that the ops of `size` bytes of text are garbage, and collects once enough of them are."""
    global _uncollected_bytes
    _uncollected_bytes += max(size, _SMALLEST_CHARGE)
    # A collection takes long while a large document is open, so that raises the budget.
    if _uncollected_bytes > max(_BUDGET_BYTES, _BUDGET_DOCUMENTS * document_size):
        _uncollected_bytes = 0
        gc.collect()
