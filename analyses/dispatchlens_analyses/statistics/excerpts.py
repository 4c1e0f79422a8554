"""The IR that a verbose report shows beside the statistics."""

from collections.abc import Callable

from msgspec import Struct

from dispatchlens_analyses.model.executables import EXECUTABLES
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.whole_program import Statistics
from dispatchlens_grammar.positions import Line
from dispatchlens_grammar.tree import Op


class Excerpts(Struct, frozen=True, kw_only=True):
    """The text of a program's submissions and executables, each from the start of its first line."""

    submissions: dict[Line, str]
    """The op that holds each submission's commands, by the `line` of the submission."""
    executables: list[str]
    """Each executable, in the order of the file."""


def excerpts_of(program: Program, statistics: Statistics) -> Excerpts:
    """Returns the IR behind the statistics, whose lines must be those of the program's own text."""
    submissions = {}
    for submission in statistics.submissions:
        if text := _text_of_op_at(program, submission.line, _holds_commands):
            submissions[submission.line] = text
    executables = []
    for executable in program.executables:
        if text := _text_of_op_at(program, executable.line, _is_executable):
            executables.append(text)
    return Excerpts(submissions=submissions, executables=executables)


def _holds_commands(op: Op) -> bool:
    return "execute" in op.name or ".dispatch" in op.name


def _is_executable(op: Op) -> bool:
    return op.name in EXECUTABLES


def _text_of_op_at(program: Program, line: Line, is_wanted: Callable[[Op], bool]) -> str | None:
    """Returns the text of the innermost wanted op that spans the end of a line."""
    document = program.chunk.document
    innermost = program.chunk.op_at(document.lines.end_of(line - 1))
    if innermost is None:
        return None
    for op in (innermost, *innermost.ancestors()):
        if is_wanted(op):
            start = document.lines.start_of(op.line - 1)
            return document.text[start : op.end].decode("utf-8", "replace")
    return None
