"""The globals that hold device data: how large each is, and where its contents come from."""

from collections.abc import Sequence
from enum import StrEnum

from dispatchlens_analyses.effects.held_memory import storage_after_loading
from dispatchlens_analyses.host.commands import Command, Copy
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.model.globals import GlobalKind, global_kind
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.figures import Explained, FigureOf, figure_fields
from dispatchlens_analyses.symbolic.nodes import Index, is_unknown, unknown
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import Part


class GlobalSource(StrEnum):
    """Where the contents of a global come from."""

    INLINE = "inline"
    PARAMETER = "parameter"
    ELIDED = "elided"
    COMPUTED = "computed at load"


class GlobalStatistics(Explained, frozen=True, kw_only=True):
    """A global that holds device data."""

    name: str | None
    """The global's symbol."""
    line: Line
    """The line that declares it."""
    kind: GlobalKind
    """Whether calls can change it."""
    source: GlobalSource | None
    """Where its contents come from. It is null if nothing is stored to it at load, or that is not known."""
    bytes: int | None
    """Its size once the module is loaded."""

    bytes_figure = FigureOf("bytes")


def global_statistics(program: Program) -> list[GlobalStatistics]:
    """Returns an entry for each global that holds device data."""
    entries = []
    for variable in program.globals:
        kind = global_kind(variable)
        if kind is not None:
            entries.append(_entry(program, variable, kind))
    return entries


def _entry(program: Program, variable: Op, kind: GlobalKind) -> GlobalStatistics:
    storage = storage_after_loading(program, variable)
    if storage is None:
        size: Index = unknown("nothing is stored to it at load")
        source = None
    else:
        size = storage.length
        source = None if is_unknown(size) else _source(program, variable, storage)
    return GlobalStatistics(
        name=variable.symbol,
        line=variable.line,
        kind=kind,
        source=source,
        **figure_fields(bytes=size),
    )


def _source(program: Program, variable: Op, storage: Range) -> GlobalSource:
    parts = storage.allocation.contents or _parts_copied_at_load(program, variable, storage.placed.allocation)
    if not parts:
        return GlobalSource.COMPUTED
    if any(part.parameter for part in parts):
        return GlobalSource.PARAMETER
    if all(part.decode for part in parts):
        return GlobalSource.INLINE
    return GlobalSource.ELIDED


def _parts_copied_at_load(program: Program, variable: Op, allocation: Allocation) -> Sequence[Part]:
    """Returns the constant data that initializers copy into an allocation, or nothing if they also compute some."""
    parts: list[Part] = []
    for initializer in program.initializers_of(variable):
        for command in dry_run(program, initializer).commands:
            if not _writes_to(command, allocation):
                continue
            if not isinstance(command, Copy):
                return ()
            parts += command.source.allocation.contents
    return parts


def _writes_to(command: Command, allocation: Allocation) -> bool:
    return any(bound.access != "ro" and bound.range.placed.allocation is allocation for bound in command.ranges)
