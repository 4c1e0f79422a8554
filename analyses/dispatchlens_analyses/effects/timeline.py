"""Which submissions are sure to be done before which, going by timepoints and fences alone.

Submissions are put in chains, in each of which every one waits for the one before. A vector clock then says what is
done by holding a position for each chain. There are no more chains than submissions that can run at once.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from dispatchlens_analyses.host.commands import AFTER_ALL, Submission, Timepoint, submissions_in
from dispatchlens_analyses.host.values import Allocation

# How many submissions of each chain are done.
Clock = dict[int, int]


class Stamp(NamedTuple):
    """The place of a submission: its chain, and its position there from 1."""

    chain: int
    position: int

    def is_done_at(self, clock: Clock) -> bool:
        return self.position <= clock.get(self.chain, 0)


class Timeline:
    """Follows the submissions and waits of host code, in the order in which the host makes them."""

    def __init__(self) -> None:
        self.host: Clock = {}  # What the host has waited for.
        self._chain_lengths: Clock = {}
        self._clocks_when_done: WeakKeyDictionary[Submission, Clock] = WeakKeyDictionary()
        # The submissions that wait for each queued allocation, until the host itself has waited for it.
        self._queued: WeakKeyDictionary[Allocation, list[Stamp]] = WeakKeyDictionary()

    def clock_at(self, timepoint: Timepoint) -> Clock:
        """Returns what is done once a timepoint is reached."""
        if timepoint >= AFTER_ALL:
            return dict(self._chain_lengths)
        clock = dict(self.host)
        for submission in submissions_in(timepoint):
            for chain, position in self._clocks_when_done.get(submission, {}).items():
                clock[chain] = max(position, clock.get(chain, 0))
        return clock

    def submit(self, submission: Submission) -> Stamp:
        """Puts a submission at the end of a chain that it waits for, or else in a new one."""
        clock = self.clock_at(submission.awaited)
        finished_chains = (chain for chain, position in clock.items() if position == self._chain_lengths[chain])
        chain = next(finished_chains, len(self._chain_lengths))
        stamp = Stamp(chain, clock.get(chain, 0) + 1)
        self._chain_lengths[chain] = stamp.position
        self._clocks_when_done[submission] = clock | {chain: stamp.position}
        for allocation in self._queued_in(submission.awaited):
            self._queued[allocation].append(stamp)
        return stamp

    def wait(self, timepoint: Timepoint) -> None:
        """Notes that the host has blocked until a timepoint."""
        self.host = self.clock_at(timepoint)
        for allocation in self._queued_in(timepoint):
            del self._queued[allocation]

    def queue_allocation(self, allocation: Allocation) -> None:
        self._queued[allocation] = []

    def is_allocated_at(self, allocation: Allocation, clock: Clock) -> bool:
        """Returns whether an allocation is sure to have been made."""
        if allocation not in self._queued:
            return True
        return any(stamp.is_done_at(clock) for stamp in self._queued[allocation])

    def _queued_in(self, timepoint: Timepoint) -> list[Allocation]:
        if timepoint >= AFTER_ALL:
            return list(self._queued)
        return [part for part in timepoint if isinstance(part, Allocation) and part in self._queued]
