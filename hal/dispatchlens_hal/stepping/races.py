"""Finds accesses to one element by two threads that no barrier puts in order, or by two workgroups.

Instances run in lockstep, which is only one of the orders that hardware may choose. So each element remembers who last
wrote it and who has read it, and how many barriers their workgroup had passed by then. A write that leaves an element
as it was is no race, since the order then makes no difference.
"""

from typing import NamedTuple

import numpy as np

from dispatchlens_hal.stepping.values import Array

# An actor is a workgroup and a thread in one number, which is never 0.
_THREAD_BITS = 20
_SEVERAL_THREADS = (1 << _THREAD_BITS) - 1
_SEVERAL_WORKGROUPS = -1


def actors_of(workgroups: Array, threads: Array) -> Array:
    actors: Array = (workgroups + 1) << _THREAD_BITS | threads
    return actors


class Accesses(NamedTuple):
    """The accesses of one op, as flat arrays."""

    positions: Array
    actors: Array
    epochs: Array
    """How many barriers each actor's workgroup has passed."""
    op_number: int

    def only(self, chosen: Array) -> "Accesses":
        return Accesses(self.positions[chosen], self.actors[chosen], self.epochs[chosen], self.op_number)


class Race(NamedTuple):
    """An access that conflicts with an earlier one."""

    actor: int
    earlier_actor: int
    earlier_op_number: int
    is_write: bool
    was_write: bool

    def described(self, memory: str) -> str:
        verb = "writes" if self.is_write else "reads"
        earlier_verb = "writes" if self.was_write else "reads"
        workgroup, thread = divmod(self.actor, 1 << _THREAD_BITS)
        earlier_workgroup, earlier_thread = divmod(self.earlier_actor, 1 << _THREAD_BITS)
        if earlier_workgroup != workgroup:
            other = "another workgroup" if earlier_workgroup < 0 else f"workgroup {earlier_workgroup - 1}"
            return f"workgroup {workgroup - 1} {verb} an element of {memory} that {other} {earlier_verb}"
        other = "another thread" if earlier_thread == _SEVERAL_THREADS else f"thread {earlier_thread}"
        return (
            f"thread {thread} of workgroup {workgroup - 1} {verb} an element of {memory} that {other} {earlier_verb}, "
            "with no barrier between them"
        )


class _LastAccess:
    """For each element, the actors that accessed it in one way since their last barrier."""

    def __init__(self, size: int) -> None:
        self.actors = np.zeros(size, np.int64)
        self.epochs = np.zeros(size, np.int32)
        self.op_numbers = np.zeros(size, np.int32)

    def unordered(self, accesses: Accesses) -> Array:
        """Returns the earlier actor of each element, or 0 if there is none or a barrier has come since."""
        earlier = self.actors[accesses.positions]
        is_ordered = _share_workgroup(earlier, accesses.actors) & (self.epochs[accesses.positions] != accesses.epochs)
        return np.where(is_ordered, 0, earlier)

    def note(self, accesses: Accesses, earlier: Array) -> None:
        positions = accesses.positions
        actors = np.where(earlier == 0, accesses.actors, _joined(earlier, accesses.actors))
        self.actors[positions] = actors
        self.epochs[positions] = accesses.epochs
        self.op_numbers[positions] = accesses.op_number
        # Of the actors that share an element, only the last was kept.
        kept = self.actors[positions]
        is_lost = kept != actors
        if is_lost.any():
            joined = _joined(kept[is_lost], actors[is_lost])
            self.actors[positions[is_lost]] = joined
            self.actors[positions[is_lost][joined == _SEVERAL_WORKGROUPS]] = _SEVERAL_WORKGROUPS


class Shadow:
    """The history of the elements of one storage."""

    def __init__(self, size: int) -> None:
        self._reads = _LastAccess(size)
        self._writes = _LastAccess(size)

    def read(self, accesses: Accesses) -> Race | None:
        writers = self._writes.unordered(accesses)
        self._reads.note(accesses, self._reads.unordered(accesses))
        # If several wrote the same value, the reader may well be among them.
        is_racy = (writers != 0) & (writers != accesses.actors) & ~_may_include(writers, accesses.actors)
        return _first_race(is_racy, accesses, writers, self._writes, is_write=False, was_write=True)

    def write(self, accesses: Accesses, changes: Array, is_overwritten: Array) -> Race | None:
        """Notes writes. `changes` says which bring a new value, and `is_overwritten` which lost to another of them."""
        writers = self._writes.unordered(accesses)
        readers = self._reads.unordered(accesses)
        races = [
            _first_race(
                changes & (earlier != 0) & (earlier != accesses.actors), accesses, earlier, last, True, was_write
            )
            for earlier, last, was_write in ((writers, self._writes, True), (readers, self._reads, False))
        ]
        self._writes.note(accesses, np.where(changes, 0, writers))
        winners = self._writes.actors[accesses.positions]
        is_contested = is_overwritten & (winners != accesses.actors)
        races.append(_first_race(is_contested, accesses, winners, self._writes, is_write=True, was_write=True))
        return next(filter(None, races), None)


def _first_race(
    is_racy: Array, accesses: Accesses, earlier: Array, last: _LastAccess, is_write: bool, was_write: bool
) -> Race | None:
    if not is_racy.any():
        return None
    first = is_racy.argmax()
    op_number = int(last.op_numbers[accesses.positions[first]])
    return Race(int(accesses.actors[first]), int(earlier[first]), op_number, is_write, was_write)


def _share_workgroup(first: Array, second: Array) -> Array:
    is_shared: Array = first >> _THREAD_BITS == second >> _THREAD_BITS
    return is_shared


def _may_include(group: Array, actors: Array) -> Array:
    included: Array = (group == _SEVERAL_WORKGROUPS) | (group == actors | _SEVERAL_THREADS)
    return included


def _joined(first: Array, second: Array) -> Array:
    """Returns the actor that stands for both of two."""
    several = np.where(_share_workgroup(first, second), first | _SEVERAL_THREADS, _SEVERAL_WORKGROUPS)
    return np.where(first == second, first, several)
