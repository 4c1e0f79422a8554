"""Decides when Python's cycle collector runs.

Ops lie in reference cycles, and the collector counts objects, not the text and tables that they hold. Left alone, it
would let hundreds of megabytes of edited-away text pile up.
"""

import gc

_SMALLEST_CHARGE = 256 << 10  # Even a one-letter edit drops the analyses of the member around it.
_BUDGET_BYTES = 32 << 20
_BUDGET_DOCUMENTS = 8


class CollectorPacer:
    """Runs the collector whenever enough parsed text has been discarded."""

    def __init__(self) -> None:
        self._uncollected_bytes = 0

    def note_discarded(self, size: int, document_size: int) -> None:
        """Notes that the ops of `size` bytes of text are garbage, and collects if the budget is used up."""
        self._uncollected_bytes += max(size, _SMALLEST_CHARGE)
        # A collection takes long while a large document is open, so that raises the budget.
        budget = max(_BUDGET_BYTES, _BUDGET_DOCUMENTS * document_size)
        if self._uncollected_bytes > budget:
            self._uncollected_bytes = 0
            gc.collect()
