"""Decides what a query about the screen does about a call whose dry run would keep the user waiting."""

from typing import NamedTuple

from dispatchlens_analyses.model.functions import enclosing_function
from dispatchlens_analyses.model.program import program_of
from dispatchlens_grammar.tree import Op

QUICK_OPS = 400  # The analyses of a function with this many ops take no time that a user would notice.
_AWAITED_OPS = 5000  # In a document that has just been opened, the user waits for those of this many.


class NeedsWholeCall(Exception):
    """A query in the screen's thread must be asked again in the thread that analyses whole calls."""


class Urgency(NamedTuple):
    """The state of a document when a query went to the screen's thread."""

    is_edited: bool
    is_busy: bool
    """Whether the other thread has work that the query would wait for."""
    has_compilation: bool
    """Whether IREE has compiled this text or an earlier one. Only the other thread reads what it made."""

    @property
    def skips_compiled(self) -> bool:
        """Whether an answer must do without what IREE has made of an input program."""
        return self.has_compilation and self.is_busy and self.is_edited

    def find_compiled(self) -> None:
        if self.has_compilation:
            raise NeedsWholeCall

    def skips_call_around(self, op: Op) -> bool:
        """Returns whether the answer about an op must do without the dry run of its function.

        Raises `NeedsWholeCall` if that is long, but the other thread has it or is worth waiting for.
        """
        function = enclosing_function(op)
        if function is None:
            return False
        # The layer and the weights of a site are found by following all initializers.
        load_size = sum(initializer.node_count for initializer in program_of(function.anchor.chunk).initializers)
        if load_size > QUICK_OPS and self.is_busy and self.is_edited:
            return True
        size = _size_of_call(function)
        if size + load_size <= QUICK_OPS:
            return False
        if not self.is_busy or (size <= _AWAITED_OPS and not self.is_edited):
            raise NeedsWholeCall
        return True


def _size_of_call(function: Op) -> int:
    """Returns about how many ops the first call that reaches a function has, or those of the function if it is long."""
    if function.node_count > QUICK_OPS:
        return function.node_count
    program = program_of(function.anchor.chunk)
    return sum(callee.node_count for callee in program.reachable(program.roots_reaching(function)[0]))
