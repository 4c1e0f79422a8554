"""Where the memory of a call goes: what is allocated, and which tensors in it are still needed at each command.

Time is counted in *steps*. A step is one wave of commands, which ends at a barrier or with its submission. Which
tensors share bytes is decided at typical sizes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dispatchlens_analyses.effects.costs import Access, cost_of
from dispatchlens_analyses.effects.gaps import missed_memory
from dispatchlens_analyses.effects.peaks import peaks_of
from dispatchlens_analyses.effects.span_maps import SpanMap
from dispatchlens_analyses.host.commands import Barrier, Command
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.host.values import Range, typical_span
from dispatchlens_analyses.symbolic.intervals import UNBOUNDED
from dispatchlens_analyses.symbolic.nodes import Index, total
from dispatchlens_analyses.symbolic.sizes import typical
from dispatchlens_grammar.memoizing import memoized


class Contents(NamedTuple):
    """What a tensor in transient memory holds once a command has written to it."""

    producer: Command
    range: Range
    type: str | None


@dataclass(eq=False)
class LiveTensor:
    """A tensor in transient memory, from the step that writes it to the last step that uses it."""

    range: Range
    writes: list[Contents]  # There are several if it is filled first, or updated in place.
    born: int
    last_used: int

    def __post_init__(self) -> None:
        self.span = typical_span(self.range)


@dataclass(frozen=True)
class CallMemory:
    """The memory of one call."""

    peak_transient: Index  # The most transient bytes that are allocated at once.
    peak: Index  # The same, with results and everything else that the call allocates.
    tensors: list[LiveTensor]
    steps: dict[Command, int]  # The step of each command but the barriers.
    live: list[Index]  # The transient bytes that are needed at each step.
    is_complete: bool  # False if an op or a kernel that cannot be read may use transients.

    @property
    def fullest(self) -> Command | None:
        """The first command at which most transient bytes are needed, if that is known."""
        if not self.is_complete:
            return None
        return max(self.steps, key=self._most_live_bytes_at, default=None)

    def live_bytes_at(self, command: Command) -> Index:
        """Returns the transient bytes that are needed while a command runs."""
        return self.live[self.steps[command]]

    def live_at(self, command: Command) -> list[Contents]:
        """Returns the transient tensors that are needed while a command runs, as last written, from the largest."""
        step = self.steps[command]
        live = (
            next(write for write in reversed(tensor.writes) if self.steps[write.producer] <= step)
            for tensor in self.tensors
            if tensor.born <= step <= tensor.last_used
        )
        return sorted(live, key=lambda tensor: typical(tensor.range.length) or 0, reverse=True)

    def _most_live_bytes_at(self, command: Command) -> int:
        size = typical(self.live_bytes_at(command))
        return UNBOUNDED if size is None else size


@memoized
def memory_of(run: DryRun) -> CallMemory:
    """Returns the memory of the call that a dry run followed."""
    peaks = peaks_of(run)
    liveness = _Liveness(missed_memory(run))
    for submission in run.submissions:
        liveness.add_submission(submission.commands)
    return CallMemory(
        peak_transient=peaks.transient,
        peak=peaks.overall,
        tensors=liveness.tensors,
        steps=liveness.steps,
        live=liveness.bytes_by_step(),
        is_complete=liveness.missing == 0,
    )


class _Liveness:
    """Finds the tensors in transient memory by following the reads and writes of a call's commands, in order."""

    def __init__(self, missing: Index) -> None:
        self.tensors: list[LiveTensor] = []
        self.steps: dict[Command, int] = {}
        self._step = 0
        self._last_written = SpanMap[LiveTensor]()
        self._overwritten: set[LiveTensor] = set()
        self.missing = missing

    def add_submission(self, commands: Sequence[Command]) -> None:
        for command in commands:
            if isinstance(command, Barrier):
                self._step += 1
            else:
                self._add_command(command)
        self._step += 1

    def bytes_by_step(self) -> list[Index]:
        """Returns the total size of the tensors that are live at each step."""
        changes_by_step: list[list[Index]] = [[] for _ in range(self._step + 1)]
        for tensor in self.tensors:
            changes_by_step[tensor.born].append(tensor.range.length)
            changes_by_step[tensor.last_used + 1].append(tensor.range.length * -1)
        sizes = []
        live_bytes = self.missing
        for changes in changes_by_step:
            live_bytes = total([live_bytes, *changes])
            sizes.append(live_bytes)
        return sizes

    def _add_command(self, command: Command) -> None:
        self.steps[command] = self._step
        cost = cost_of(command)
        accesses = [access for access in cost.accesses if access.range.allocation.kind == "transient"]
        if cost.why_unknown and any(access.type is None for access in accesses):
            # A kernel that cannot be read may touch any part of a binding, and that often is all of the transients.
            self.missing = cost.bytes
        # The reads come first, so that a write can tell whether it updates a tensor in place.
        for access in accesses:
            if not access.is_write:
                self._add_read(access)
        for access in accesses:
            if access.is_write:
                self._add_write(command, access)

    def _add_read(self, read: Access) -> None:
        touched = self._tensors_touched_by(read)
        self._keep_alive(touched)
        for tensor in touched:
            # A padded tensor is filled and then written in part, so only its reader states its type.
            if tensor.writes[0].type is None and read.type and typical_span(read.range) == tensor.span:
                tensor.writes = [write._replace(type=write.type or read.type) for write in tensor.writes]

    def _add_write(self, command: Command, write: Access) -> None:
        touched = self._tensors_touched_by(write)
        continued = [tensor for tensor in touched if self._is_continued_by(tensor, write)]
        if continued:
            self._keep_alive(continued)
            for tensor in continued:
                is_whole = typical_span(write.range) == tensor.span
                stated_type = (write.type if is_whole else None) or tensor.writes[-1].type
                tensor.writes.append(Contents(command, tensor.range, stated_type))
            return
        contents = Contents(command, write.range, write.type)
        tensor = LiveTensor(write.range, [contents], born=self._step, last_used=self._step)
        self.tensors.append(tensor)
        self._overwritten.update(touched)
        self._last_written.assign(write.range, tensor)

    def _is_continued_by(self, tensor: LiveTensor, write: Access) -> bool:
        """Returns whether a write goes on with a tensor instead of replacing it.

        It does if it fits into a tensor that this step also reads, or into one that nothing has read yet, as when a
        tensor is filled with padding and its middle is written afterwards.
        """
        if tensor.last_used not in (tensor.born, self._step):
            return False
        span = typical_span(write.range)
        return span.end < UNBOUNDED and tensor.span.end - tensor.span.start >= span.end - span.start

    def _tensors_touched_by(self, access: Access) -> list[LiveTensor]:
        return [tensor for tensor in self._last_written.at(access.range) if tensor not in self._overwritten]

    def _keep_alive(self, tensors: Sequence[LiveTensor]) -> None:
        for tensor in tensors:
            tensor.last_used = self._step
