"""Reads the JSON lines that `iree-profile dispatch --format=jsonl` prints."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from dispatchlens_analyses.errors import InputError
from dispatchlens_grammar.decoding import to_utf8


class _RowKind(msgspec.Struct, frozen=True):
    type: str | None = None
    record_type: str | None = None


class _EventRow(msgspec.Struct, frozen=True):
    """One execution of a dispatch."""

    key: str
    valid: bool = True
    duration_ns: float | None = None
    command_buffer_id: int = 0
    command_index: int = 0
    start_host_time_ns: int = 0
    start_tick: int = 0


class _GroupRow(msgspec.Struct, frozen=True):
    """All executions of an export."""

    key: str
    valid: int = 0
    min_ns: float | None = None
    avg_ns: float | None = None


class Execution(NamedTuple):
    """One recorded dispatch."""

    start: int
    command_buffer: int
    command: int
    duration_ns: float


class Summary(NamedTuple):
    """The times of an export over all its sites, which is all that a profile without events has."""

    min_ns: float | None
    mean_ns: float
    samples: int


@dataclass
class ExportTimes:
    """What a profile says of one export."""

    executions: list[Execution] = field(default_factory=list)
    summary: Summary | None = None


def read_rows(content: bytes) -> dict[str, ExportTimes]:
    """Returns the times of each export by its name. Raises `InputError` at the first line that is no such row."""
    times: dict[str, ExportTimes] = defaultdict(ExportTimes)
    for number, line in enumerate(to_utf8(content).splitlines(), 1):
        try:
            if line.strip():
                _add_row(line, times)
        except (msgspec.DecodeError, RecursionError):
            raise InputError(f"line {number} is not a row of `iree-profile dispatch --format=jsonl`") from None
    return dict(times)


def _add_row(line: bytes, times: dict[str, ExportTimes]) -> None:
    header = msgspec.json.decode(line, type=_RowKind)
    kind = header.type or header.record_type or ""
    if kind.endswith("dispatch_event"):
        event = msgspec.json.decode(line, type=_EventRow, strict=False)
        if event.valid and event.duration_ns is not None:
            start = event.start_host_time_ns or event.start_tick
            execution = Execution(start, event.command_buffer_id, event.command_index, event.duration_ns)
            times[event.key].executions.append(execution)
    elif kind.endswith("dispatch_group"):
        group = msgspec.json.decode(line, type=_GroupRow, strict=False)
        if group.avg_ns is not None:
            times[group.key].summary = Summary(min_ns=group.min_ns, mean_ns=group.avg_ns, samples=group.valid)
