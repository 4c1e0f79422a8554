"""The errors for a program that cannot be analysed, rewritten or run."""

from collections.abc import Sequence

from dispatchlens_grammar.origins import cited_line
from dispatchlens_grammar.tree import Op

LEFT_OUT = "a part of the program is left out here"


class ProgramError(Exception):
    """Says what is wrong with a program, or what in it we do not support.

    `op` is the place of the cause, and `related` are other places that take part in it.
    """

    def __init__(self, message: str, op: Op | None = None, related: Sequence[Op] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.op = op
        self.related = related

    def with_line(self) -> str:
        """Returns the message, followed by the line of its op if it has one."""
        if self.op is None:
            return self.message
        return f"{self.message} (line {cited_line(self.op)})"


class InputError(ProgramError):
    """Says that the inputs, parameters or options that the user gave do not fit the program."""
