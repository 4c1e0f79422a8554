"""Where the memory of a call goes: what is allocated, and which tensors in it are still needed at each command."""

from dataclasses import dataclass, field

from dispatchlens_analyses.host.commands import Allocated, Barrier, Command, Released, Submission
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.host.planner import may_overlap
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.statistics.costs import cost_of
from dispatchlens_analyses.symbolic.nodes import Index, bounds, first_unknown, maximum, total, unknown
from dispatchlens_grammar.tree import Op


@dataclass(eq=False)
class LiveTensor:
    producer: Op
    range: Range
    type: str | None
    born: int  # Steps count the stretches between barriers.
    last_used: int


@dataclass
class Memory:
    peak_transient: Index = 0
    peak: Index = 0  # With results and everything else that the call allocates.
    tensors: list[LiveTensor] = field(default_factory=list)
    steps: dict[Command, int] = field(default_factory=dict)
    live: list[Index] = field(default_factory=list)  # Transient bytes that are needed, at each step.

    @property
    def fullest(self) -> Command | None:
        """The command at which most transient bytes are needed."""
        return max(self.steps, key=lambda command: bounds(self.live[self.steps[command]])[1], default=None)

    def live_bytes_at(self, command: Command) -> Index:
        return self.live[self.steps[command]]

    def live_at(self, command: Command) -> list[LiveTensor]:
        return [tensor for tensor in self.tensors if tensor.born <= self.steps[command] <= tensor.last_used]


def memory_of(dry_run: DryRun) -> Memory:
    if "memory" not in dry_run.memo:
        memory = dry_run.memo["memory"] = Memory()
        _find_peaks(dry_run, memory)
        _find_tensors(dry_run, memory)
    found: Memory = dry_run.memo["memory"]
    return found


def incompleteness(dry_run: DryRun) -> Index:
    """0, or the unknown that a total of this dry run must become because part of the function was not followed."""
    if dry_run.failure:
        return unknown(dry_run.failure.message)
    hidden = (
        gap
        for gap in dry_run.gaps
        if gap.op and (gap.op.regions or any(word in gap.op.name for word in ("dispatch", "alloc", "call")))
    )
    return next((unknown(gap.message) for gap in hidden), 0)


def _find_peaks(dry_run: DryRun, memory: Memory) -> None:
    held: set[Allocation] = set()
    transient: Index = incompleteness(dry_run)
    everything: Index = transient
    memory.peak_transient = memory.peak = transient
    for event in dry_run.events:
        if isinstance(event, Allocated) or (isinstance(event, Released) and event.allocation in held):
            held ^= {event.allocation}
            change = event.allocation.size * (1 if isinstance(event, Allocated) else -1)
            everything += change
            transient += change if event.allocation.kind == "transient" else 0
            memory.peak, memory.peak_transient = (
                maximum(memory.peak, everything),
                maximum(memory.peak_transient, transient),
            )


def _touches(first: Range, second: Range) -> bool:
    """With dynamic offsets, only ranges that start at the same place are taken to be the same tensor."""
    distance = first.offset - second.offset
    return (isinstance(distance, int) and may_overlap(first, second)) or bool(first_unknown([distance]))


def _find_tensors(dry_run: DryRun, memory: Memory) -> None:
    active: dict[Allocation, list[LiveTensor]] = {}
    step = 0
    for submission in (event for event in dry_run.events if isinstance(event, Submission)):
        for command in submission.commands:
            if isinstance(command, Barrier):
                step += 1
                continue
            memory.steps[command] = step
            accesses = [each for each in cost_of(command).accesses if each.range.allocation.kind == "transient"]
            for access in sorted(accesses, key=lambda each: each.is_write):
                tensors = active.setdefault(access.range.allocation, [])
                touched = [tensor for tensor in tensors if _touches(tensor.range, access.range)]
                # A write goes on with a tensor that it reads too, or that nothing has read yet, as padding does.
                goes_on = [
                    each
                    for each in touched
                    if each.last_used in (each.born, step) and bounds(each.range.length - access.range.length)[0] >= 0
                ]
                for tensor in goes_on if access.is_write else touched:
                    tensor.last_used = step
                if access.is_write and not goes_on:
                    memory.tensors.append(LiveTensor(command.op, access.range, access.type, step, step))
                    tensors[:] = [*(each for each in tensors if each not in touched), memory.tensors[-1]]
        step += 1
    changes: list[list[Index]] = [[] for _ in range(step + 1)]
    for tensor in memory.tensors:
        changes[tensor.born].append(tensor.range.length)
        changes[tensor.last_used + 1].append(tensor.range.length * -1)
    for change in changes:
        memory.live.append(total([*memory.live[-1:], *change]))
