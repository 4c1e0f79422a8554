"""Writes a `stream.cmd.execute` that calls graphs, with the host ops that its commands need."""

from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.host.size_formulas import HostValue
from dispatchlens_analyses.rewrites.embedding.graph_calls import EXECUTABLE, WORD_BITS, GraphCall, word_count
from dispatchlens_analyses.rewrites.embedding.host_sizes import HostSizes
from dispatchlens_analyses.rewrites.embedding.shims import export_name
from dispatchlens_analyses.rewrites.mlir_text import block, execution
from dispatchlens_analyses.symbolic.nodes import INDEX, Parameter
from dispatchlens_grammar.values.types import bit_width, is_float


class SizedResource(NamedTuple):
    """A resource of the host code, with the name of its size."""

    name: str
    type: str
    size: str

    @property
    def sized_type(self) -> str:
        return f"{self.type}{{{self.size}}}"


class SubmissionWriter:
    """Collects commands that run one after another. `sizes` collects the ops that must stand before them."""

    def __init__(self, prefix: str) -> None:
        self.sizes = HostSizes(prefix)
        self._prefix = prefix
        self._commands: list[str] = []
        self._inner_names: dict[SizedResource, str] = {}

    def text(self, opening: str) -> str:
        """Returns the op, given its text before `with`."""
        captures = (f"{each.name} as {inner}: {each.sized_type}" for each, inner in self._inner_names.items())
        return execution(f"{opening} with({', '.join(captures)})", self._commands)

    def zero(self, target: SizedResource, length: str) -> None:
        """Adds a fill of the start of a resource."""
        zeroed = f"{self._inside(target)}[{self.sizes.number(0)} for {length}]"
        self._commands.append(f"stream.cmd.fill {self.sizes.number(0, 'i32')}, {zeroed} : i32 -> {target.sized_type}")

    def copy(self, source: SizedResource, target: SizedResource, length: str, offsets: Sequence[int] = (0, 0)) -> None:
        """Adds a copy. `offsets` are those in the source and in the target."""
        ends = (f"{self._inside(each)}[{self.sizes.number(offset)}]" for each, offset in zip((source, target), offsets))
        self._commands.append(
            f"stream.cmd.copy {', '.join(ends)}, {length} : {source.sized_type} -> {target.sized_type}"
        )

    def call(self, call: GraphCall, bindings: Sequence[tuple[SizedResource, bool]]) -> None:
        """Adds a call. Each binding comes with whether it is written, and the first is the work area."""
        zero = self.sizes.number(0)
        ranges = [
            f"{'rw' if is_written else 'ro'} {self._inside(each)}[{zero} for {each.size}] : {each.sized_type}"
            for each, is_written in bindings
        ]
        words = [word for parameter, value in call.operands.items() for word in self._words(parameter, value)]
        operands = f"({', '.join(words)} : {', '.join(['i32'] * len(words))})" if words else ""
        self.zero(bindings[0][0], self.sizes.number(call.zeroed_bytes))
        opening = f"stream.cmd.dispatch @{EXECUTABLE}::@{export_name(call.entry)}{operands}"
        self._commands.append(block(opening, [",\n".join(ranges)]))

    def low_bits(self, value: HostValue, bits: int) -> str:
        """Returns the name of an integer that holds the low bits of a value."""
        name, kind = value
        own_bits = bit_width(kind)
        if kind == INDEX or is_float(kind):
            cast = "index_cast" if kind == INDEX else "bitcast"
            name = self.sizes.define(f"arith.{cast} {name} : {kind} to i{own_bits}")
        if own_bits == bits:
            return name
        return self.sizes.define(f"arith.{'trunci' if own_bits > bits else 'extui'} {name} : i{own_bits} to i{bits}")

    def _words(self, parameter: Parameter, value: HostValue) -> list[str]:
        words = [self.low_bits(value, WORD_BITS)]
        if word_count(parameter) > 1:
            operands = [self.low_bits(value, 2 * WORD_BITS), self.sizes.number(WORD_BITS, "i64")]
            words.append(self.low_bits(HostValue(self.sizes.combined("shrui", operands, "i64"), "i64"), WORD_BITS))
        return words

    def _inside(self, resource: SizedResource) -> str:
        return self._inner_names.setdefault(resource, f"{self._prefix}resource{len(self._inner_names)}")
