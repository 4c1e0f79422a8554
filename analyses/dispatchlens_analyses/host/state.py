"""What evaluating host code changes: the globals, the calls in progress, and the record of what the device is asked."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dispatchlens_analyses.host.commands import (
    Allocated,
    Command,
    Copy,
    Dispatch,
    Machine,
    Readback,
    Submission,
    Timepoint,
)
from dispatchlens_analyses.host.operands import OperandReader
from dispatchlens_analyses.host.planner import TensorQueue
from dispatchlens_analyses.host.ssa_values import HostList, Value, range_of
from dispatchlens_analyses.host.values import Allocation, AllocationKind, Range
from dispatchlens_analyses.model.promises import PromisedSize
from dispatchlens_analyses.symbolic.nodes import Index
from dispatchlens_analyses.symbolic.sizes import Scalar
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import bit_width, signless


class Checkpoint(NamedTuple):
    """A point of the evaluation to go back to, after a loop or a branch was run only to learn its values."""

    event_count: int
    promise_count: int
    globals: dict[Op, Value]
    outputs: Sequence[Allocation]


class HostState(OperandReader):
    """One instance of a module while it is evaluated. It does not know what any op means."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.globals: dict[Op, Value] = {}
        self.caller_values: list[dict[str, Value]] = []  # The SSA values of each call that waits for another.
        self.other_owners: Counter[Allocation] = Counter()  # How often each is retained and not yet released.
        self.queue = TensorQueue()
        self.times: Index = 1  # How often the code that is being evaluated runs.
        self.steps = 0  # How many ops have been evaluated.
        self.symbols: dict[str, str] = {}  # What each dynamic size stands for, by its letter.
        self.size_names: dict[tuple[int | None, int], str] = {}  # What the source calls an axis of an input.
        self.first_turns: dict[Op, Dispatch] = {}  # What each site of a summarised loop does the first time.
        self.promises: list[PromisedSize] = []  # What the code so far assumes of the dynamic sizes.
        self.listed: list[Value] = []  # What a dry run has put in lists, whose items it does not follow.

    def allocate(self, size: Index, kind: AllocationKind, is_queued: bool = False) -> Range:
        """Records an allocation by the current op, and returns its bytes."""
        allocation = Allocation(size, kind, self.op)
        self.machine.record(Allocated(allocation, is_queued))
        return allocation.whole

    def submit(self, commands: Sequence[Command], blocks_host: bool = False) -> Timepoint:
        """Records a submission by the current op, and returns the timepoint at which it is done."""
        submission = Submission(self.op, commands, self.awaited(), blocks_host)
        self.machine.record(submission)
        return self.signal(frozenset((submission,)))

    def read_back(self, source: Range, offset: Index, element: str) -> Scalar:
        """Returns the element at a byte offset, once the commands that may write it have run."""
        self.flush()
        element_range = source.part(offset, (bit_width(element) + 7) // 8)
        self.machine.record(Readback(self.op, element_range, self.times))
        return self.machine.read(element_range, signless(element), self.op)

    def new_tensor(self, size: Index) -> Range:
        """Returns the bytes of a new tensor value, which gets its place in memory at the next flush."""
        tensor = Allocation(size, "tensor", self.op)
        self.queue.tensors.append(tensor)
        return tensor.whole

    def enqueue(self, command: Command) -> None:
        """Adds a command on tensor values, which is submitted at the next flush."""
        self.queue.commands.append(command)

    def clone(self, source: Range) -> Range:
        """Returns a new tensor value with the same bytes, for an op to change. The planner drops needless clones."""
        target = self.new_tensor(source.length)
        self.enqueue(Copy(self.op, self.times, source, target))
        return target

    def flush(self) -> None:
        """Submits the commands on tensor values so far. A tensor that any SSA value or global holds is kept."""
        if not self.queue.is_empty:
            frames = [*self.caller_values, self.values]
            self._submit_queue(value for frame in frames for value in frame.values())

    def finish_call(self, results: Sequence[Value]) -> None:
        """Submits what is left at the end of a call from outside, and frees all but the results and the globals."""
        if not self.queue.is_empty or self.queue.outputs:
            self._submit_queue(results)
            self.queue = TensorQueue()

    @contextlib.contextmanager
    def repeated(self, times: Index) -> Iterator[None]:
        """Marks all that is recorded inside the `with` block as happening that many times."""
        outer_times = self.times
        self.times = outer_times * times
        try:
            yield
        finally:
            self.times = outer_times

    def checkpoint(self) -> Checkpoint:
        """Returns the present point of the evaluation, for `roll_back`. An exact machine cannot go back."""
        self.flush()
        return Checkpoint(len(self.machine.events), len(self.promises), dict(self.globals), tuple(self.queue.outputs))

    def roll_back(self, checkpoint: Checkpoint) -> None:
        """Takes back all that was recorded and stored since a checkpoint. Only `first_turns` remembers it."""
        for event in self.machine.events[checkpoint.event_count :]:
            if isinstance(event, Submission):
                self._note_first_turns(event.commands)
        self._note_first_turns(self.queue.commands)
        del self.machine.events[checkpoint.event_count :]
        del self.promises[checkpoint.promise_count :]
        self.globals = dict(checkpoint.globals)
        self.queue = TensorQueue(checkpoint.outputs)

    def _note_first_turns(self, commands: Sequence[Command]) -> None:
        for command in commands:
            if isinstance(command, Dispatch):
                self.first_turns.setdefault(command.op, command)

    def _submit_queue(self, needed_values: Iterable[Value]) -> None:
        values = [*needed_values, *self.globals.values()]
        values += [item for value in values if isinstance(value, HostList) for item in value.items]
        ranges = map(range_of, values)
        live = {held.allocation for held in ranges if held is not None}
        for event in self.queue.submit(live):
            self.machine.record(event)
        for release in self.queue.release_outputs(live):
            self.machine.record(release)
