"""The clock of a search."""

import time

from dispatchlens_hal.protocol.progress import Activity, Progress, ProgressNote

_PERCENT = 100


class Budget:
    """Says what there is still time for, and reports progress as the share of the time that has gone."""

    def __init__(self, seconds: float, progress: Progress) -> None:
        self._seconds = seconds
        self._start = time.monotonic()
        self._progress = progress
        self._percent = 0

    @property
    def deadline(self) -> float:
        return self._start + self._seconds

    def allows(self, seconds: float, until_share: float) -> bool:
        """Returns whether work that takes some seconds would end within a share of the budget."""
        return time.monotonic() + seconds <= self._start + until_share * self._seconds

    def refund(self, seconds: float) -> None:
        """Leaves time that was not spent on the search out of the account."""
        self._start += seconds

    def report(self, note: ProgressNote) -> None:
        """Passes an activity on. The count that a step of the search has for itself gives way to the search's."""
        if isinstance(note, Activity):
            spent = (time.monotonic() - self._start) / self._seconds
            self._percent = max(self._percent, min(int(_PERCENT * spent), _PERCENT - 1))
            self._progress(Activity(doing=note.doing, place=note.place, done=self._percent, total=_PERCENT))
