"""The statistics of each function: what one call of it costs, and how much memory it needs."""

from collections.abc import Iterable, Mapping

from dispatchlens_analyses.effects.memory import CallMemory, Contents, memory_of
from dispatchlens_analyses.effects.totals import call_totals, call_transfers
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.model.functions import function_kind, function_name
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.figures import Explained, FigureOf, figure_fields
from dispatchlens_analyses.statistics.memory_needs import MemoryNeeds, memory_needs, returned_buffers
from dispatchlens_analyses.symbolic.nodes import total
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op


class TensorStatistics(Explained, frozen=True, kw_only=True):
    """A tensor that occupies transient memory."""

    producer: Line
    """The line of the command that last wrote to it."""
    producer_kind: str
    """Whether that command is a `dispatch`, a `copy` or a `fill`."""
    site: int | None
    """The position of its site in `dispatches`, or null for a copy or a fill. Sites may share a line."""
    type: str | None
    """Its shape and element type, such as `4x8xf32`, if a kernel says them."""
    offset: int | None
    """Where it starts in its allocation, in bytes."""
    bytes: int | None
    """Its size."""

    offset_figure = FigureOf("offset")
    bytes_figure = FigureOf("bytes")


class FullestPoint(Explained, frozen=True, kw_only=True):
    """The command of a call at which most transient bytes are live."""

    line: Line
    """The line of the command."""
    live_bytes: int | None
    """The transient bytes that it or a later command still needs."""
    tensors: list[TensorStatistics]
    """The tensors that are live there, from the largest to the smallest."""

    live_bytes_figure = FigureOf("live_bytes")


class FunctionStatistics(Explained, frozen=True, kw_only=True):
    """What one call of a function does, with the functions that it calls."""

    name: str
    """The function's symbol, or `initializer:LINE`."""
    kind: str
    """Whether it is `public`, `private` or an `initializer`."""
    line: Line
    """The line on which it starts."""
    arguments: list[str]
    """The shape and type of each argument."""
    symbols: dict[str, str]
    """What each letter in the formulas stands for."""
    dispatches: int | None
    """How many dispatches a call executes."""
    flops: int | None
    """The arithmetic of all of them. A multiply-add counts as 2."""
    bytes_read: int | None
    """The distinct bytes that each dispatch reads, added up."""
    bytes_written: int | None
    """The distinct bytes that each dispatch writes, added up."""
    copies: int | None
    """How many copies a call executes."""
    bytes_copied: int | None
    """The bytes that they copy."""
    fills: int | None
    """How many fills a call executes."""
    bytes_filled: int | None
    """The bytes that they fill."""
    peak_transient_bytes: int | None
    """The most transient memory that is allocated at once."""
    peak_bytes: int | None
    """The most memory of any kind that the call has allocated at once, with its results."""
    result_bytes: int | None
    """The size of the results."""
    fullest: FullestPoint | None
    """Where most transient bytes are live. A function that records no command has no such place."""
    not_evaluated: list[str]
    """The parts of the function that could not be followed, each with the reason and its line."""
    memory: MemoryNeeds | None
    """All the memory that a call needs. Only a public function has this."""
    wrapper: str | None
    """For an `$async` companion, the function that calls it and waits, and does nothing else."""

    dispatches_figure = FigureOf("dispatches")
    flops_figure = FigureOf("flops")
    bytes_read_figure = FigureOf("bytes_read")
    bytes_written_figure = FigureOf("bytes_written")
    copies_figure = FigureOf("copies")
    bytes_copied_figure = FigureOf("bytes_copied")
    fills_figure = FigureOf("fills")
    bytes_filled_figure = FigureOf("bytes_filled")
    peak_transient_bytes_figure = FigureOf("peak_transient_bytes")
    peak_bytes_figure = FigureOf("peak_bytes")


def function_statistics(
    program: Program, function: Op, run: DryRun, site_positions: Mapping[Op, int]
) -> FunctionStatistics:
    """Returns the statistics of a function, given the dry run of its call."""
    memory = memory_of(run)
    result_bytes = total(result.length for result in returned_buffers(run))
    return FunctionStatistics(
        name=function_name(function),
        kind=function_kind(function),
        line=function.line,
        arguments=[str(parameter) for parameter in run.parameters],
        symbols=run.symbols,
        **figure_fields(
            **call_totals(run)._asdict(),
            **call_transfers(run)._asdict(),
            peak_transient_bytes=memory.peak_transient,
            peak_bytes=memory.peak,
            result_bytes=result_bytes,
        ),
        fullest=_fullest_point(memory, site_positions),
        not_evaluated=distinct_messages([*run.gaps, run.failure]),
        memory=memory_needs(program, run) if function_kind(function) == "public" else None,
        wrapper=None if program.wrapper_of(function) is function else program.wrapper_of(function).symbol,
    )


def distinct_messages(errors: Iterable[ProgramError | None]) -> list[str]:
    """Returns the message and line of each error once, although a loop may have met it many times."""
    return list(dict.fromkeys(error.with_line() for error in errors if error is not None))


def _fullest_point(memory: CallMemory, site_positions: Mapping[Op, int]) -> FullestPoint | None:
    command = memory.fullest
    if command is None:
        return None
    return FullestPoint(
        line=command.op.line,
        **figure_fields(live_bytes=memory.live_bytes_at(command)),
        tensors=[_tensor_statistics(tensor, site_positions) for tensor in memory.live_at(command)],
    )


def _tensor_statistics(tensor: Contents, site_positions: Mapping[Op, int]) -> TensorStatistics:
    return TensorStatistics(
        producer=tensor.producer.op.line,
        producer_kind=tensor.producer.kind,
        site=site_positions.get(tensor.producer.op),
        type=tensor.type,
        **figure_fields(offset=tensor.range.offset, bytes=tensor.range.length),
    )
