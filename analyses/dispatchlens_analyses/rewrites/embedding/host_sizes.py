"""Writes a size that a kernel computes from its push constants as ops of the host code."""

import functools
from collections.abc import Sequence

from dispatchlens_analyses.kernels.ir import GRID_SLOTS
from dispatchlens_analyses.symbolic.arithmetic import INTEGER_CASTS
from dispatchlens_analyses.symbolic.nodes import INDEX, Constant, Index, Node, Parameter, Sum, lift, walk
from dispatchlens_analyses.symbolic.value_nodes import Comparison
from dispatchlens_grammar.values.types import is_float

_BINARY_OPS = (
    *("addi", "subi", "muli", "divsi", "divui", "remsi", "remui", "minsi", "minui", "maxsi", "maxui"),
    *("andi", "ori", "xori", "shli", "shrsi", "shrui"),
)
_OTHER_OPS = ("constant", "parameter", "sum", "floordiv", "mod", "cmpi", "select")


def is_known_to_host(size: Index) -> bool:
    """Returns whether `HostSizes` can write a size."""
    known_ops = (*_BINARY_OPS, *INTEGER_CASTS, *_OTHER_OPS)
    return all(part.op in known_ops and not is_float(part.type) for part in walk([size]))


class HostSizes:
    """Collects the ops, whose results are named by a prefix and a number."""

    def __init__(self, prefix: str) -> None:
        self.lines: list[str] = []
        self._prefix = prefix
        self._names: dict[str, str] = {}

    def of_site(self, size: Index, push_constants: Sequence[str]) -> str:
        """Returns the name of a size at a site, whose push constants have the given names."""

        @functools.cache
        def name_of(part: Node) -> str:
            if isinstance(part, Parameter):
                return push_constants[part.slot - GRID_SLOTS]
            if not isinstance(part, Sum):
                return self._operation(part, [name_of(argument) for argument in part.args])
            terms = [
                self.combined("muli", [self.number(coefficient), *map(name_of, factors)])
                for factors, coefficient in part.terms.items()
            ]
            return self.combined("addi", terms)

        return name_of(lift(size))

    def number(self, value: int, kind: str = INDEX) -> str:
        """Returns the name of a constant."""
        return self.define(f"arith.constant {value} : {kind}")

    def combined(self, op: str, operands: Sequence[str], kind: str = INDEX) -> str:
        """Returns the name of what an op such as `addi` makes of one or more operands."""
        return functools.reduce(lambda left, right: self.define(f"arith.{op} {left}, {right} : {kind}"), operands)

    def _operation(self, part: Node, operands: Sequence[str]) -> str:
        if isinstance(part, Constant):
            return self.number(int(part.value), part.type)
        if part.op in INTEGER_CASTS:
            return self.define(f"arith.{part.op} {operands[0]} : {part.args[0].type} to {part.type}")
        if isinstance(part, Comparison):
            return self.define(f"arith.cmpi {part.predicate}, {', '.join(operands)} : {part.args[0].type}")
        if part.op == "select":
            return self.define(f"arith.select {', '.join(operands)} : {part.type}")
        if part.op in ("floordiv", "mod"):
            return self._rounding_down(part.op, *operands)
        return self.combined(part.op, operands, part.type)

    def _rounding_down(self, op: str, dividend: str, divisor: str) -> str:
        """IREE's VM divides toward zero only. The divisor is positive unless a size is 0, when any result will do."""
        divisor = self.combined("maxsi", [divisor, self.number(1)])
        shifted = self.combined("addi", [self.combined("remsi", [dividend, divisor]), divisor])
        remainder = self.combined("remsi", [shifted, divisor])
        if op == "mod":
            return remainder
        return self.combined("divsi", [self.combined("subi", [dividend, remainder]), divisor])

    def define(self, operation: str) -> str:
        """Returns the name of the result of an op, which is written only once."""
        if operation not in self._names:
            self._names[operation] = f"{self._prefix}{len(self._names)}"
            self.lines.append(f"{self._names[operation]} = {operation}")
        return self._names[operation]
