"""The clock of a search."""

import contextlib
import time
from collections.abc import Iterator

from dispatchlens_hal.protocol.progress import Activity, Progress, ProgressNote

# The shares of the budget by which the search of plans, and the whole search, are to end. The rest is for the finals.
PLANS_END = 0.65
SEARCH_END = 0.85
_PERCENT = 100


class Budget:
    """Says what there is still time for, and reports progress as the share of the time that has gone."""

    def __init__(self, seconds: float, progress: Progress) -> None:
        self.seconds = seconds
        self._start = time.monotonic()
        self._stopped_at: float | None = None
        self._progress = progress
        self._percent = 0

    @property
    def deadline(self) -> float:
        return self._start + self.seconds

    def allows(self, seconds: float, until_share: float) -> bool:
        """Returns whether work that takes some seconds would end within a share of the budget."""
        return seconds <= self.left(until_share)

    def left(self, until_share: float) -> float:
        """Returns the seconds until a share of the budget has gone."""
        return self._start + until_share * self.seconds - time.monotonic()

    @contextlib.contextmanager
    def apart(self) -> Iterator[None]:
        """Stops the clock during the block."""
        self._stopped_at = time.monotonic()
        try:
            yield
        finally:
            self._start += time.monotonic() - self._stopped_at
            self._stopped_at = None

    def report(self, note: ProgressNote) -> None:
        """Passes an activity on. The count that a step of the search has for itself gives way to the search's."""
        if isinstance(note, Activity):
            spent = ((self._stopped_at or time.monotonic()) - self._start) / self.seconds
            self._percent = max(self._percent, min(int(_PERCENT * spent), _PERCENT - 1))
            self._progress(Activity(doing=note.doing, place=note.place, done=self._percent, total=_PERCENT))
