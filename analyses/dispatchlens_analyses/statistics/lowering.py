"""The allocations and commands that a call of a function records."""

from typing import Literal

from msgspec import UNSET, UnsetType, structs

from dispatchlens_analyses.effects.overruns import overruns
from dispatchlens_analyses.effects.peaks import peaks_of
from dispatchlens_analyses.host.commands import Allocated, BoundRange, Command, Dispatch
from dispatchlens_analyses.host.dry_runs import DryRun, Inputs, dry_run
from dispatchlens_analyses.host.values import Allocation
from dispatchlens_analyses.host.workgroups import stated_grid
from dispatchlens_analyses.model.functions import function_name
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.figures import Explained, FigureOf, figure_fields
from dispatchlens_analyses.statistics.functions import distinct_messages
from dispatchlens_analyses.symbolic.sizes import number_or_none
from dispatchlens_grammar.origins import with_place
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op


class LoweredAllocation(Explained, frozen=True, kw_only=True):
    """A buffer that the call allocates."""

    name: str
    """The name by which the commands refer to it, such as `buffer 0`."""
    kind: Literal["output", "transient"]
    """Whether it outlives the call."""
    bytes: int | None
    """Its size."""

    bytes_figure = FigureOf("bytes")


class LoweredRange(Explained, frozen=True, kw_only=True):
    """The part of a buffer that a command is given."""

    access: str
    """Whether the command reads it (`ro`), writes it (`wo`) or does both (`rw`)."""
    buffer: str
    """The name of an allocation, of an input, or of a buffer that was there before the call."""
    offset: int | None
    """Where the range starts in the buffer, in bytes."""
    bytes: int | None
    """Its length."""

    offset_figure = FigureOf("offset")
    bytes_figure = FigureOf("bytes")


class LoweredCommand(Explained, frozen=True, kw_only=True):
    """A command that the call records."""

    kind: str
    """Whether it is a `dispatch`, a `copy`, a `fill` or a `barrier`."""
    line: Line
    """The line of the op that records it."""
    submission: int
    """Which of the call's submissions holds it, counted from 0."""
    times: int | None
    """How often it runs. This is more than 1 in a loop that is listed once."""
    ranges: list[LoweredRange]
    """The bindings of a dispatch, the source and target of a copy, or the target of a fill."""
    symbol: str | UnsetType | None = UNSET
    """For a dispatch, the reference to the export, as the site writes it."""
    constants: list[int | None] | UnsetType = UNSET
    """For a dispatch, the push constants as 32-bit words."""
    workgroups: list[int | None] | UnsetType | None = UNSET
    """For a dispatch, the workgroup count, unless the program leaves it to the code generator."""

    times_figure = FigureOf("times")


class Lowering(Explained, frozen=True, kw_only=True):
    """The allocations and commands that one call of a function records."""

    function: str
    """The function that is called."""
    symbols: dict[str, str]
    """What each letter in the formulas stands for."""
    allocations: list[LoweredAllocation]
    """The buffers that the call allocates, in order."""
    peak_bytes: int | None
    """The most of them that is allocated at once. A loop frees in each turn what it no longer refers to."""
    commands: list[LoweredCommand]
    """The commands that it records, in order."""
    warnings: list[str]
    """The ranges that lie outside their buffers, each with its line."""
    not_evaluated: list[str]
    """The parts of the function that could not be followed, each with the reason and its line."""

    peak_bytes_figure = FigureOf("peak_bytes")


class _BufferNames:
    """Names the buffers that a call allocates, its inputs, and any other buffer when a command first uses it."""

    def __init__(self, allocations: list[Allocation], run: DryRun) -> None:
        self._names = {allocation: f"buffer {number}" for number, allocation in enumerate(allocations)}
        self._names |= {allocation: f"input {number}" for number, allocation in enumerate(run.inputs)}

    def name_of(self, allocation: Allocation) -> str:
        return self._names.setdefault(allocation, f"{allocation.kind} {len(self._names)}")


def lowering(program: Program, function: Op, inputs: Inputs | None = None) -> Lowering:
    """Returns what a call of the function records. Raises `ProgramError` if it cannot be followed to its end."""
    run = dry_run(program, function, inputs)
    if run.failure:
        raise run.failure
    allocations = [event.allocation for event in run.events if isinstance(event, Allocated)]
    names = _BufferNames(allocations, run)
    commands = [
        _lowered_command(program, command, number, names)
        for number, submission in enumerate(run.submissions)
        for command in submission.commands
    ]
    warnings = (with_place(overrun.message, overrun.op) for overrun in overruns(run))
    return Lowering(
        function=function_name(function),
        symbols=run.symbols,
        allocations=[_lowered_allocation(allocation, names) for allocation in allocations],
        **figure_fields(peak_bytes=peaks_of(run).overall),
        commands=commands,
        warnings=list(dict.fromkeys(warnings)),
        not_evaluated=distinct_messages(run.gaps),
    )


def _lowered_allocation(allocation: Allocation, names: _BufferNames) -> LoweredAllocation:
    return LoweredAllocation(
        name=names.name_of(allocation),
        kind="transient" if allocation.kind in ("transient", "staging") else "output",
        **figure_fields(bytes=allocation.size),
    )


def _lowered_command(program: Program, command: Command, submission: int, names: _BufferNames) -> LoweredCommand:
    lowered = LoweredCommand(
        kind=command.kind,
        line=command.op.line,
        submission=submission,
        **figure_fields(times=command.times),
        ranges=[_lowered_range(bound, names) for bound in command.ranges],
    )
    if not isinstance(command, Dispatch):
        return lowered
    site = program.site_of(command.op)
    grid = stated_grid(command)
    return structs.replace(
        lowered,
        symbol=site.symbol if site else None,
        constants=command.push_constants,
        workgroups=None if grid is None else [number_or_none(count) for count in grid],
    )


def _lowered_range(bound: BoundRange, names: _BufferNames) -> LoweredRange:
    placed = bound.range.placed
    return LoweredRange(
        access=bound.access,
        buffer=names.name_of(placed.allocation),
        **figure_fields(offset=placed.offset, bytes=placed.length),
    )
