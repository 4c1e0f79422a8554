"""Which command makes the data that another reads, and which of that data is the model's weights."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from dispatchlens_analyses.effects.costs import Access, cost_of
from dispatchlens_analyses.effects.held_memory import held_allocations
from dispatchlens_analyses.effects.span_maps import SpanMap
from dispatchlens_analyses.host.commands import Barrier, Command
from dispatchlens_analyses.host.dry_runs import DryRun, dry_run
from dispatchlens_analyses.host.values import Allocation, ByteSpan, Range, typical_span
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.symbolic.sizes import typical
from dispatchlens_grammar.memoizing import memoized

_Keys = tuple[str, ...]
"""The parameters that some weights were made from. A constant in the text has none."""


@dataclass
class DataFlow:
    """The commands of a call, in order, with the data that passes between them."""

    producers: dict[Command, list[Command]] = field(default_factory=dict)
    consumers: dict[Command, list[Command]] = field(default_factory=dict)
    weight_reads: dict[Command, list[Access]] = field(default_factory=dict)
    """What each command reads that is the same in every call, with the largest first."""
    parameters: dict[Command, _Keys] = field(default_factory=dict)
    """The keys of the parameters behind that, in the same order."""
    repacking: list[Command] = field(default_factory=list)
    """The commands that read weights and nothing else."""


@memoized
def data_flow(program: Program, run: DryRun) -> DataFlow:
    """Returns the data flow of a call or of an initializer."""
    loading = _loading(program)
    return loading.flows.get(run) or _Tracer(program, loading.made).trace(run.commands)


class _Loading(NamedTuple):
    """The data flow of each initializer, and the weights that all of them make."""

    flows: dict[DryRun, DataFlow]
    made: SpanMap[_Keys | None]


@memoized
def _loading(program: Program) -> _Loading:
    tracer = _Tracer(program, SpanMap())
    runs = (dry_run(program, initializer) for initializer in program.initializers)
    return _Loading({run: tracer.trace(run.commands) for run in runs}, tracer.made)


class _Tracer:
    """Follows weights through the commands that transpose, convert or pack them."""

    def __init__(self, program: Program, made_before: SpanMap[_Keys | None]) -> None:
        self.made: SpanMap[_Keys | None] = SpanMap()  # It holds None where the bytes are not weights.
        self._made_before = made_before
        self._state: set[Allocation] = set(held_allocations(program, "variable"))

    def trace(self, commands: Iterable[Command]) -> DataFlow:
        flow = DataFlow()
        writers: SpanMap[Command] = SpanMap()
        for command in commands:
            if isinstance(command, Barrier):
                continue
            accesses = cost_of(command).accesses
            reads = [access for access in accesses if not access.is_write]
            flow.producers[command] = list(dict.fromkeys(writer for read in reads for writer in writers.at(read.range)))
            flow.consumers[command] = []
            for producer in flow.producers[command]:
                flow.consumers[producer].append(command)
            keys = self._note_weights(flow, command, reads)
            for access in accesses:
                if access.is_write:
                    writers.assign(access.range, command)
                    self.made.assign(access.range, keys)
        return flow

    def _note_weights(self, flow: DataFlow, command: Command, reads: list[Access]) -> _Keys | None:
        """Records the weights that a command reads. If it reads nothing else, it writes weights: returns their keys."""
        weights = [(read, keys) for read in reads if (keys := self._keys_at(read.range)) is not None]
        if not weights:
            return None
        weights.sort(key=lambda weight: typical(weight[0].size) or 0, reverse=True)
        flow.weight_reads[command] = [read for read, _ in weights]
        flow.parameters[command] = tuple(dict.fromkeys(key for _, keys in weights for key in keys))
        if len(weights) < len(reads):
            return None
        flow.repacking.append(command)
        return flow.parameters[command]

    def _keys_at(self, buffer_range: Range) -> _Keys | None:
        allocation = buffer_range.allocation
        if allocation in self._state:
            return None
        if allocation.contents:
            span = typical_span(buffer_range)
            parts = (
                part for part in allocation.contents if span.overlaps(ByteSpan(part.offset, part.offset + part.length))
            )
            return tuple(part.parameter.key for part in parts if part.parameter)
        made = self.made.at(buffer_range) or self._made_before.at(buffer_range)
        if not made or None in made:
            return None
        return tuple(key for keys in made for key in keys or ())
