"""Reads the JSON lines that `iree-profile dispatch --format=jsonl` prints."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from dispatchlens.errors import UsageError
from dispatchlens_grammar.decoding import to_utf8
from dispatchlens_hal.protocol.profiles import Timing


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


class _GroupRow(msgspec.Struct, frozen=True):
    """All executions of an export."""

    key: str
    valid: int = 0
    min_ns: float | None = None
    avg_ns: float | None = None


class CommandPosition(NamedTuple):
    """Where a dispatch was recorded, which tells the sites of one export apart."""

    command_buffer: int
    command: int


@dataclass
class ExportTimes:
    """What a profile says of one export."""

    durations: dict[CommandPosition, list[float]] = field(default_factory=lambda: defaultdict(list))
    summary: Timing | None = None
    """The minimum and the mean over all its sites, which is all that a profile without events has."""


def read_rows(content: bytes) -> dict[str, ExportTimes]:
    """Returns the times of each export by its name. Raises `UsageError` at the first line that is no such row."""
    times: dict[str, ExportTimes] = defaultdict(ExportTimes)
    for number, line in enumerate(to_utf8(content).splitlines(), 1):
        try:
            if line.strip():
                _add_row(line, times)
        except (msgspec.DecodeError, RecursionError):
            raise UsageError(f"line {number} is not a row of `iree-profile dispatch --format=jsonl`") from None
    return dict(times)


def _add_row(line: bytes, times: dict[str, ExportTimes]) -> None:
    header = msgspec.json.decode(line, type=_RowKind)
    kind = header.type or header.record_type or ""
    if kind.endswith("dispatch_event"):
        event = msgspec.json.decode(line, type=_EventRow, strict=False)
        if event.valid and event.duration_ns is not None:
            position = CommandPosition(event.command_buffer_id, event.command_index)
            times[event.key].durations[position].append(event.duration_ns)
    elif kind.endswith("dispatch_group"):
        group = msgspec.json.decode(line, type=_GroupRow, strict=False)
        if group.avg_ns is not None:
            times[group.key].summary = Timing(min_ns=group.min_ns, mean_ns=group.avg_ns, samples=group.valid)
