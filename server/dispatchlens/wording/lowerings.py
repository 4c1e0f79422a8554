"""The allocations and commands of a call in words."""

import itertools
from collections.abc import Iterator, Sequence

from dispatchlens.wording.columns import aligned
from dispatchlens.wording.figures import bytes_text, count_text
from dispatchlens_analyses.statistics.lowering import LoweredCommand, Lowering
from dispatchlens_grammar.positions import cited


def lowering_table(lowering: Lowering) -> Iterator[str]:
    """Yields the lines of a listing: the buffers, and then the commands of each submission."""
    yield f"@{lowering.function}"
    for name, meaning in lowering.symbols.items():
        yield f"  {name} is {meaning}"
    peak = bytes_text(lowering.peak_bytes_figure)
    yield f"Allocations, at most {peak} at once:" if lowering.allocations else "No allocations."
    yield from aligned([(buffer.name, buffer.kind, bytes_text(buffer.bytes_figure)) for buffer in lowering.allocations])
    for submission, commands in itertools.groupby(lowering.commands, lambda command: command.submission):
        yield f"Submission {submission + 1}:"
        for command in commands:
            yield from _command_lines(command)


def _command_lines(command: LoweredCommand) -> Iterator[str]:
    if command.kind == "barrier":
        yield "  barrier"
        return
    name = f"{command.kind} {command.symbol}" if command.symbol else command.kind
    repeats = "" if command.times == 1 else f" ×{count_text(command.times_figure)}"
    yield f"  {name}, {cited(command.line)}{repeats}"
    if command.kind == "dispatch":
        grid = _listed(command.workgroups) if command.workgroups else "by our tiling"
        constants = f"; push constants {_listed(command.constants)}" if command.constants else ""
        yield f"    workgroups {grid}{constants}"
    for bound in command.ranges:
        extent = f"{count_text(bound.offset_figure)} for {count_text(bound.bytes_figure)}"
        yield f"    {bound.access} {bound.buffer}[{extent}]"


def _listed(numbers: Sequence[int | None]) -> str:
    return ", ".join("?" if number is None else str(number) for number in numbers)
