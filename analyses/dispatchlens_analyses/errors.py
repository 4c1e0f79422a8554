"""The errors for a program that cannot be analysed, rewritten or run."""

from collections.abc import Sequence

from dispatchlens_analyses.remedies import NO_TERMS, Remedy, Terms
from dispatchlens_grammar.origins import with_place
from dispatchlens_grammar.tree import Op

LEFT_OUT = "a part of the program is left out here"


class ProgramError(Exception):
    """Says what is wrong with a program, or what in it we do not support.

    `op` is the place of the cause, and `related` are other places that take part in it.
    """

    def __init__(
        self, message: str, op: Op | None = None, related: Sequence[Op] = (), remedy: Remedy | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.op = op
        self.related = related
        self.remedy = remedy

    def with_line(self, terms: Terms = NO_TERMS) -> str:
        """Returns the message with its remedy in a front's terms, and then the place of its op if it has one."""
        message = terms.advise(self.message, self.remedy)
        return with_place(message, self.op) if self.op else message


class InputError(ProgramError):
    """Says that the inputs, parameters or options that the user gave do not fit the program."""
