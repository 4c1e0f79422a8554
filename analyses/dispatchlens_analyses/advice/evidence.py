"""What a piece of advice is, and what its finder is given."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import UNSET, Struct, UnsetType

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.host.commands import Command
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.memory_needs import needs_of
from dispatchlens_analyses.symbolic.nodes import Index, total
from dispatchlens_analyses.symbolic.sizes import number_or_none, typical
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op

_LINES_NAMED = 5


class Advice(Struct, frozen=True, kw_only=True):
    """Something that costs time or memory, and what to try."""

    code: str
    """Which piece of advice it is, such as `cache-copied`."""
    evidence: str
    """What was found."""
    remedy: str
    """The flag or the change to try."""
    lines: list[Line]
    """The first few lines that show it."""
    nodes: list[str] | UnsetType = UNSET
    """In an imported model, the nodes that those lines came from."""
    share: float | None = None
    """The part of the call's time, of its memory traffic if it was not timed, or of the memory, that is at stake."""
    saves_ns: float | None = None
    """The measured time of the commands that would go."""
    saves_bytes: int | None = None
    """The memory that would no longer be needed."""


class Subject(NamedTuple):
    """The call to advise on."""

    program: Program
    run: DryRun
    times: Mapping[Op, float]
    """The nanoseconds that each op takes in a call. It is empty if nothing was measured."""
    call_ns: float | None

    def saving_time(self, code: str, evidence: str, remedy: str, commands: Sequence[Command]) -> Advice:
        """Returns advice that would remove some commands from a call, with their share of its time."""
        ops = dict.fromkeys(command.op for command in commands)
        if self.call_ns:
            saved = sum(self.times.get(op, 0) for op in ops)
            share = saved / self.call_ns
        else:
            saved = None
            share = _ratio(traffic_of(commands), traffic_of(self.run.commands))
        return Advice(
            code=code, evidence=evidence, remedy=remedy, lines=lines_of(ops), share=round(share, 4), saves_ns=saved
        )

    def saving_memory(self, code: str, evidence: str, remedy: str, commands: Sequence[Command], size: Index) -> Advice:
        """Returns advice that would save `size` bytes, with their share of the memory that is needed."""
        needs = needs_of(self.program, self.run)
        share = min(_ratio(size, needs.call), _ratio(size, needs.load_peak) or 1)
        lines = lines_of(command.op for command in commands)
        return Advice(
            code=code,
            evidence=evidence,
            remedy=remedy,
            lines=lines,
            share=round(share, 4),
            saves_bytes=number_or_none(size),
        )


def traffic_of(commands: Iterable[Command]) -> Index:
    return total(cost_of(command).bytes for command in commands)


def bytes_written_by(commands: Iterable[Command]) -> Index:
    return total(cost_of(command).bytes_written for command in commands)


def lines_of(ops: Iterable[Op]) -> list[Line]:
    return sorted({op.line for op in ops})[:_LINES_NAMED]


def _ratio(part: Index, whole: Index) -> float:
    return min((typical(part) or 0) / whole_size, 1) if (whole_size := typical(whole)) else 0
