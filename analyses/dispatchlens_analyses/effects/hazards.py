"""Finds races, which are unordered accesses to the same bytes, and uses of memory after its release.

The lints look at a dry run, and count only the bytes that are sure to be shared. The sanitizer looks at a real run,
and knows them all.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Final, Literal, NamedTuple
from weakref import WeakKeyDictionary

from dispatchlens_analyses.effects.costs import Access, cost_of
from dispatchlens_analyses.effects.dependencies import conflict, covers, waves
from dispatchlens_analyses.effects.timeline import Clock, Stamp, Timeline
from dispatchlens_analyses.host.commands import (
    AFTER_ALL,
    Allocated,
    Command,
    Event,
    Readback,
    Released,
    Submission,
    Timepoint,
    Wait,
)
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.host.values import Allocation, Array, Range, byte_length
from dispatchlens_analyses.symbolic.nodes import bounds, maximum, minimum
from dispatchlens_analyses.symbolic.printing import expression_text
from dispatchlens_grammar.memoizing import memoized
from dispatchlens_grammar.tree import Op

RACE: Final = "race"
USE_AFTER_FREE: Final = "use-after-free"

_ANY_ALLOCATION = Allocation(0, "opaque", None)


class Execution:
    """The identity of one command. Unlike the command, it keeps no buffer alive."""

    def __init__(self, command: Command) -> None:
        self.op = command.op


@memoized
def execution_of(command: Command) -> Execution:
    return Execution(command)


def detached(access: Access) -> Access:
    """Returns an access with a placeholder for its allocation, so that it does not keep that memory alive."""
    return access._replace(range=access.range._replace(allocation=_ANY_ALLOCATION))


class Use(NamedTuple):
    """An access by a command, or by the host if there is no execution."""

    op: Op
    access: Access
    execution: Execution | None = None

    def detached(self) -> "Use":
        return self._replace(access=detached(self.access))


class Hazard(NamedTuple):
    """A race or a use after free."""

    code: Literal["race", "use-after-free"]
    op: Op
    message: str
    related: Sequence[tuple[Op, str]] = ()


# Returns a range from the first to the last byte that two uses of one allocation share, or None if they share none.
Overlap = Callable[[Use, Use], Range | None]


def sure_overlap(first: Use, second: Use) -> Range | None:
    """Returns the bytes that two uses share for all data and all dynamic sizes."""
    for whole, other in itertools.permutations((first.access, second.access)):
        if whole.is_exact and covers(whole.range, other.range) and bounds(other.size).low > 0:
            return other.range
    if not (first.access.is_exact and second.access.is_exact):
        return None
    left = first.access.range
    right = second.access.range
    start = maximum(left.offset, right.offset)
    length = minimum(left.offset + left.length, right.offset + right.length) - start
    return Range(left.allocation, start, length) if bounds(length).low > 0 else None


def uses_of(commands: Iterable[Command]) -> list[Use]:
    """Returns every access that the commands make."""
    return [
        Use(command.op, access, execution_of(command)) for command in commands for access in cost_of(command).accesses
    ]


def concurrent_races(commands: Sequence[Command], overlap: Overlap = sure_overlap) -> Iterator[Hazard]:
    """Yields the pairs of commands with no barrier between them that touch the same bytes, one of them writing."""
    for wave in waves(commands):
        if len(wave) < 2:
            continue
        for uses in _by_allocation(uses_of(wave)).values():
            for pair in _pairs_that_may_meet(uses):
                first, second = sorted(pair, key=uses.index)
                if first.execution is not second.execution and (shared := _conflict(first, second, overlap)):
                    message = f"two commands that run at the same time {_conflict_text(first, second, shared)}"
                    yield Hazard(RACE, second.op, message, [(first.op, "the other command")])


def _by_allocation(uses: Iterable[Use]) -> dict[Allocation, list[Use]]:
    groups: dict[Allocation, list[Use]] = {}
    for use in uses:
        if use.access.size != 0:
            groups.setdefault(use.access.range.allocation, []).append(use)
    return groups


def _pairs_that_may_meet(uses: Sequence[Use]) -> Iterator[tuple[Use, Use]]:
    """Sweeps over the uses of one allocation by where they start, since a wave may have hundreds."""
    if not any(use.access.is_write for use in uses):
        return
    in_order = sorted(uses, key=lambda use: bounds(use.access.range.offset).low)
    for position, use in enumerate(in_order):
        end = bounds(use.access.range.offset + use.access.range.length).high
        for later in in_order[position + 1 :]:
            if bounds(later.access.range.offset).low >= end:
                break
            yield use, later


def _conflict(first: Use, second: Use, overlap: Overlap) -> Range | None:
    return overlap(first, second) if conflict(first.access, second.access) else None


def _conflict_text(first: Use, second: Use, shared: Range) -> str:
    verb = "both write" if first.access.is_write and second.access.is_write else "write and read"
    end = shared.offset + shared.length
    return f"{verb} bytes {expression_text(shared.offset)} to {expression_text(end)} of one resource"


class _Visit(NamedTuple):
    """What one submission does to one allocation. The uses are detached."""

    stamp: Stamp
    op: Op
    uses: Sequence[Use]


class HazardFinder:
    """Takes the events of host code in order, and finds the hazards between submissions and the host."""

    def __init__(self, overlap: Overlap = sure_overlap) -> None:
        self._overlap = overlap
        self._timeline = Timeline()
        # The visits to each allocation by chain, oldest first, since the host last waited for all of them.
        # They go with the allocation, which a loop may drop on every turn.
        self._visits: WeakKeyDictionary[Allocation, dict[int, list[_Visit]]] = WeakKeyDictionary()
        self._releases: WeakKeyDictionary[Allocation, Op] = WeakKeyDictionary()

    def take(self, event: Event) -> list[Hazard]:
        """Returns the hazards that an event adds. Events of summarised loops and branches add none."""
        match event:
            case Submission():
                return self._submit(event)
            case Allocated(allocation, is_queued=True):
                self._timeline.queue_allocation(allocation)
            case Wait():
                self.wait(event.awaited)
            case Released(times=1):
                return self._release(event)
            case Readback(times=1):
                return self.read_on_host(event.op, event.source)
        return []

    def wait(self, timepoint: Timepoint) -> None:
        """Notes that the host has blocked until a timepoint, and forgets the work that no later work can race with."""
        self._timeline.wait(timepoint)
        for allocation in list(self._visits):
            if next(self._unfinished(allocation, self._timeline.host), None) is None:
                del self._visits[allocation]

    def read_on_host(self, op: Op, source: Range) -> list[Hazard]:
        """Returns the hazards of bytes that the host reads, or hands to its caller."""
        read = Use(op, Access(source.placed, is_write=False, size=source.length, is_exact=True))
        return list(self._hazards_of([read], self._timeline.host, "the host does not wait for a submission"))

    def _submit(self, submission: Submission) -> list[Hazard]:
        clock = self._timeline.clock_at(submission.awaited)
        stamp = self._timeline.submit(submission)
        hazards: list[Hazard] = []
        runs_once = all(command.times == 1 for command in submission.commands)
        groups = _by_allocation(uses_of(submission.commands)) if runs_once else {}
        for allocation, uses in groups.items():
            hazards += self._hazards_of(uses, clock, "this submission does not wait for another")
            if not self._timeline.is_allocated_at(allocation, clock | {stamp.chain: stamp.position}):
                related = [(allocation.op, "the allocation")] if allocation.op else []
                message = "this submission does not wait for the allocation of a resource that it uses"
                hazards.append(Hazard(RACE, uses[0].op, message, related))
            chains = self._visits.setdefault(allocation, {})
            chains.setdefault(stamp.chain, []).append(_Visit(stamp, submission.op, list(map(Use.detached, uses))))
        if submission.blocks_host:
            self.wait(frozenset((submission,)))
        return hazards

    def _hazards_of(self, uses: Sequence[Use], clock: Clock, cause: str) -> Iterator[Hazard]:
        """Yields the first hazard of some uses of one allocation. `clock` says which submissions are done by then."""
        allocation = uses[0].access.range.allocation
        if release := self._releases.get(allocation):
            yield Hazard(
                USE_AFTER_FREE, uses[0].op, "this uses a resource that is released", [(release, "the release")]
            )
            return
        for visit in self._unfinished(allocation, clock):
            for use, earlier in itertools.product(map(Use.detached, uses), visit.uses):
                if shared := _conflict(earlier, use, self._overlap):
                    related = [(visit.op, "the submission that is not awaited"), (earlier.op, "its command")]
                    yield Hazard(RACE, use.op, f"{cause}, and the two {_conflict_text(earlier, use, shared)}", related)
                    return

    def _release(self, release: Released) -> list[Hazard]:
        allocation = release.allocation
        user = next(self._unfinished(allocation, self._timeline.clock_at(release.awaited)), None)
        self._visits.pop(allocation, None)
        if release.op is None:
            return []
        if first_release := self._releases.get(allocation):
            return [
                Hazard(USE_AFTER_FREE, release.op, "this is released twice", [(first_release, "the first release")])
            ]
        self._releases[allocation] = release.op
        if user is None:
            return []
        message = "this release does not wait for a submission that uses the resource"
        return [Hazard(USE_AFTER_FREE, release.op, message, [(user.op, "the submission")])]

    def _unfinished(self, allocation: Allocation, clock: Clock) -> Iterator[_Visit]:
        for visits in self._visits.get(allocation, {}).values():
            yield from itertools.takewhile(lambda visit: not visit.stamp.is_done_at(clock), reversed(visits))


def returned_ranges(results: Iterable[object]) -> list[Range]:
    """Returns the bytes of the tensors among a call's results."""
    return [
        result.range.part(0, byte_length(result.shape, result.element))
        for result in results
        if isinstance(result, Array) and result.shape is not None and result.element
    ]


def hazards_at_return(finder: HazardFinder, function: Op, results: Iterable[object]) -> list[Hazard]:
    """Returns the hazards of a call's results. The caller of a function that has fences waits for those first."""
    argument_types, result_types = function.view.signature
    if not {"!hal.fence", "!stream.timepoint"}.isdisjoint((*argument_types, *result_types)):
        finder.wait(AFTER_ALL)
    return [
        hazard for result in returned_ranges(results) for hazard in finder.read_on_host(return_of(function), result)
    ]


def return_of(function: Op) -> Op:
    """Returns the last op that returns from a function."""
    returns = (op for op in reversed(function.children()) if op.name.endswith(".return"))
    return next(returns, function)


@memoized
def hazards_in(run: DryRun) -> list[Hazard]:
    """Returns the hazards between submissions that a dry run proves."""
    if run.gaps or run.failure:
        return []  # What was not evaluated may have been a wait.
    finder = HazardFinder()
    hazards = [hazard for event in run.events for hazard in finder.take(event)]
    if run.results and run.function.view_or_none:
        hazards += hazards_at_return(finder, run.function, run.results)
    return hazards
