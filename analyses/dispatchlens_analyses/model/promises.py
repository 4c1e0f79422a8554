"""What a program promises of its integers with `util.assume.int`. IREE compiles kernels that rely on it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.symbolic.nodes import Node
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import as_dictionary, as_int

_LARGEST_UNSIGNED = (1 << 64) - 1
_ASSUMPTION = re.compile(r"<[^<>]*>")


class Assumption(NamedTuple):
    """The multiples of `divisor` from `least` to `most`, read as unsigned."""

    least: int
    most: int
    divisor: int

    def largest_up_to(self, limit: int) -> int | None:
        """Returns the largest of these numbers that is at most `limit`, if there is one."""
        largest = min(limit, self.most) // self.divisor * self.divisor
        return largest if largest >= self.least else None

    def __str__(self) -> str:
        if self.least == self.most:
            return str(self.least)
        kind = f"a multiple of {self.divisor}" if self.divisor > 1 else "a number"
        if self.most < _LARGEST_UNSIGNED:
            return f"{kind} from {self.least} to {self.most}"
        return f"{kind} of at least {self.least}" if self.least else kind


class Promise(NamedTuple):
    """A value meets at least one of some assumptions."""

    alternatives: Sequence[Assumption]

    def largest_up_to(self, limit: int) -> int | None:
        """Returns the largest number that keeps the promise and is at most `limit`, if there is one."""
        candidates = (assumption.largest_up_to(limit) for assumption in self.alternatives)
        return max((number for number in candidates if number is not None), default=None)

    def holds_for(self, number: int) -> bool:
        return self.largest_up_to(number) == number

    def __str__(self) -> str:
        return " or ".join(dict.fromkeys(map(str, self.alternatives)))


class PromisedSize(NamedTuple):
    """A formula of the dynamic sizes, and what the program promises of it."""

    size: Node
    promise: Promise


def promises_of(op: Op) -> list[Promise]:
    """Returns what a `util.assume.int` promises of each of its operands."""
    return own_cache(op, "promises", lambda: [_promise_in(text) for text in _operand_texts(op)])


def _operand_texts(op: Op) -> Sequence[str]:
    if op.is_generic:
        return op.view.listed("assumptions")
    # The view of the custom form merges all `<...>` into one dictionary, and so loses whose they are.
    operands, _, _types = op.own_text().partition(":")
    return operands.split("%")[1:]


def _promise_in(text: str) -> Promise:
    return Promise([_assumption(as_dictionary(entries)) for entries in _ASSUMPTION.findall(text) or ["<>"]])


def _assumption(entries: dict[str, str]) -> Assumption:
    return Assumption(
        least=as_int(entries.get("umin", "0")),
        most=as_int(entries["umax"]) if "umax" in entries else _LARGEST_UNSIGNED,
        divisor=max(as_int(entries.get("udiv", "1")), 1),
    )
