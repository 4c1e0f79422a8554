"""The checks that follow bytes from command to command: unwritten memory, races, and uses after a release."""

from collections.abc import Iterable, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from dispatchlens_analyses.effects.costs import Access, cost_of
from dispatchlens_analyses.effects.hazards import (
    Execution,
    Hazard,
    HazardFinder,
    Use,
    concurrent_races,
    execution_of,
    hazards_at_return,
    return_of,
    returned_ranges,
    sure_overlap,
)
from dispatchlens_analyses.host.commands import (
    AFTER_ALL,
    Allocated,
    Command,
    Copy,
    Dispatch,
    Event,
    Readback,
    Released,
    Submission,
)
from dispatchlens_analyses.host.values import Array, Range, array_type_text, byte_length
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.device.launches import CommandLaunch
from dispatchlens_hal.device.memory import OutOfBoundsError
from dispatchlens_hal.measure.sanitizer.finding_log import FindingLog, related_place
from dispatchlens_hal.measure.sanitizer.kernel_checks import empty_tensor_in_use
from dispatchlens_hal.measure.sanitizer.touches import Marker, Mask, SimulatedTouches, Touches, arguments_of, extent_of
from dispatchlens_hal.measure.sanitizer.unwritten import Initialization
from dispatchlens_hal.measure.sanitizer.workgroup_races import overwritten_operand, workgroup_race
from dispatchlens_hal.protocol.findings import Check, FindingCode


class MemoryChecks:
    """Hears of every event and every launch of a run, and reports to a log."""

    def __init__(self, marker: Marker, log: FindingLog, checks: frozenset[Check]) -> None:
        self.undecided: set[Op] = set()  # The sites that may read what a dead tensor left behind.
        self._marker = marker
        self._log = log
        self._checks = checks
        self._initialization = Initialization()
        self._hazards = HazardFinder(self._overlap)
        self._touches: WeakKeyDictionary[Execution, Touches | SimulatedTouches] = WeakKeyDictionary()

    def touched(self, command: Command, access: Access) -> Mask | None:
        """Returns which bytes of its range an access touches, or None if they all count as touched."""
        touches = self._touches.get(execution_of(command))
        return touches.mask_of(access) if touches else None

    def is_complete(self, command: Command) -> bool:
        """Returns whether all accesses of a command are known."""
        touches = self._touches.get(execution_of(command))
        return touches is None or touches.is_complete

    def take(self, event: Event) -> None:
        """Checks an event that the device has carried out, or has failed at."""
        match event:
            case Allocated(allocation) if not allocation.contents:
                self._initialization.allocate(allocation)
            case Released(allocation):
                self._initialization.release(allocation)
            case Submission(commands=commands):
                self._report(concurrent_races(commands, self._overlap))
            case Readback(op, source):
                self._check_written(op, source, "the value that the host reads")
        self._report(self._hazards.take(event))

    def end_loading(self) -> None:
        """Notes that the initializers are done, as they are before IREE makes any call."""
        self._hazards.wait(AFTER_ALL)

    def check_results(self, function: Op, results: Sequence[object]) -> None:
        for number, result in enumerate(results):
            self._check_length(return_of(function), number, result)
        self._report(hazards_at_return(self._hazards, function, results))
        for number, result in enumerate(returned_ranges(results)):
            self._check_written(return_of(function), result, f"result {number}")

    def _check_length(self, op: Op, number: int, result: object) -> None:
        """Raises `OutOfBoundsError` if a result is longer than the buffer that it is returned in."""
        if not isinstance(result, Array) or result.shape is None or not result.element:
            return
        needed = bounds(byte_length(result.shape, result.element)).low
        available = self._marker.memory.region_of(result.range, op).length
        if needed > available:
            tensor = array_type_text(result.shape, result.element)
            message = f"result {number} is a {tensor}, which needs {needed} bytes, but its buffer has {available}"
            raise OutOfBoundsError(message, op)

    def before_launch(self, command: Command, launch: CommandLaunch, is_selected: bool) -> None:
        """Checks what a command is about to read, if it is selected, and notes what it is about to write."""
        self._initialization.place_tensors(command)
        if isinstance(command, Dispatch) and command.export:
            self._touches[execution_of(command)] = Touches(self._marker, command, launch, command.export)
            if is_selected:
                self._check_dispatch(command, launch, command.export)
        if Check.UNINITIALIZED in self._checks:
            self._follow_leftovers(command)
        if isinstance(command, Copy):
            self._initialization.copy(command.source, command.target)
            return
        for access in cost_of(command).writes:
            if not self._initialization.is_written(access.range):
                self._initialization.write(access.range, self.touched(command, access))

    def before_simulation(self, dispatch: Command) -> list[Mask | None]:
        """Returns which bytes of each binding nothing has written, for the stepper to follow."""
        initialization = self._initialization
        initialization.place_tensors(dispatch)
        ranges = [bound.range for bound in dispatch.ranges]
        return [None if initialization.is_written(each) else initialization.unwritten_flags(each) for each in ranges]

    def after_simulation(self, dispatch: Command, written: Sequence[Mask], undefined: Sequence[Mask | None]) -> None:
        """Notes which bytes of each binding the stepper has written, but for those that it only passed on unwritten."""
        self._touches[execution_of(dispatch)] = SimulatedTouches(dispatch, written)
        for bound, flags, is_undefined in zip(dispatch.ranges, written, undefined):
            if flags.any():
                self._initialization.write(bound.range, flags if is_undefined is None else flags & ~is_undefined)
                if self._initialization.may_hold_leftovers(bound.range):
                    self._initialization.note_access(bound.range, flags, is_read=False)

    def _follow_leftovers(self, command: Command) -> None:
        initialization = self._initialization
        accesses = [access for access in cost_of(command).accesses if initialization.may_hold_leftovers(access.range)]
        reads = [(access.range, self.touched(command, access)) for access in accesses if not access.is_write]
        if any(initialization.mixes_old_and_new(*read) for read in reads):
            self.undecided.add(command.op)
        for read in reads:
            initialization.note_access(*read, is_read=True)
        for access in accesses:
            if access.is_write:
                initialization.note_access(access.range, self.touched(command, access), is_read=False)

    def _check_dispatch(self, command: Command, launch: CommandLaunch, export: Export) -> None:
        arguments = arguments_of(command, launch, self._marker.memory)
        if Check.RACE in self._checks:
            if race := workgroup_race(self._marker, arguments, launch, export):
                self._log.report(FindingCode.RACE, command.op, race.described(launch))
            if message := overwritten_operand(self._marker, arguments, launch, export, cost_of(command).accesses):
                self._log.report(FindingCode.RACE, command.op, message)
        if Check.UNINITIALIZED not in self._checks:
            return
        if (empty := empty_tensor_in_use(export)) and cost_of(command).bytes_written != 0:
            message = f"the kernel computes with the elements of a {empty.name}, which were never written"
            self._log.report(FindingCode.UNINITIALIZED_READ, command.op, message, [related_place(empty, "the tensor")])
        for access in cost_of(command).reads:
            if access.size == 0 or self._initialization.is_written(access.range):
                continue
            unwritten = self._initialization.unwritten_in(access.range, self.touched(command, access))
            if unwritten:
                message = unwritten.described(f"the {access.type} in binding {access.binding}")
                self._log.report(FindingCode.UNINITIALIZED_READ, command.op, message)

    def _check_written(self, op: Op, source: Range, holder: str) -> None:
        if Check.UNINITIALIZED in self._checks and not self._initialization.is_written(source):
            unwritten = self._initialization.unwritten_in(source)
            allocator = source.placed.allocation.op
            related = [related_place(allocator, "the allocation")] if allocator else []
            if unwritten:
                self._log.report(FindingCode.UNINITIALIZED_READ, op, unwritten.described(holder), related)

    def _overlap(self, first: Use, second: Use) -> Range | None:
        has_run = all(use.access.is_exact or use.execution in self._touches for use in (first, second) if use.execution)
        if not has_run:
            return sure_overlap(first, second)
        extents = [extent_of(use.access.range) for use in (first, second)]
        start = max(extent.start for extent in extents)
        end = min(extent.stop for extent in extents)
        is_shared = np.ones(end - start, np.bool_)
        for use, extent in zip((first, second), extents):
            touches = self._touches.get(use.execution) if use.execution else None
            touched = touches.mask_of(use.access) if touches else None
            if touched is not None:
                is_shared &= touched[start - extent.start : end - extent.start]
        if not is_shared.any():
            return None
        skipped_before = int(is_shared.argmax())
        skipped_after = int(is_shared[::-1].argmax())
        return Range(
            first.access.range.allocation, start + skipped_before, is_shared.size - skipped_before - skipped_after
        )

    def _report(self, hazards: Iterable[Hazard]) -> None:
        for hazard in hazards:
            if Check(hazard.code) in self._checks:
                related = [related_place(op, role) for op, role in hazard.related]
                self._log.report(FindingCode(hazard.code), hazard.op, hazard.message, related)
