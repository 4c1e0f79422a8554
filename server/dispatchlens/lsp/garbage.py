"""Ops lie in cycles, and Python's collector is blind to the text and tables that they hold, so we pace it."""

import gc

_LEAST, _BUDGET = 256 << 10, 32 << 20
_waiting = 0


def discarded(size: int, document_size: int) -> None:
    """Notes that the structure of this much text is gone. Large documents take long to collect, and wait longer."""
    global _waiting
    _waiting += max(size, _LEAST)
    if _waiting > max(_BUDGET, 8 * document_size):
        _waiting = 0
        gc.collect()
