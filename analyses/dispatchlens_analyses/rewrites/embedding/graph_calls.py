"""What host code needs to know of the object code that takes the place of a segment."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dispatchlens_analyses.host.segments import Segment
from dispatchlens_analyses.host.size_formulas import HostValue
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.rewrites.embedding.shims import Entry
from dispatchlens_analyses.symbolic.nodes import Index, Parameter
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import bit_width

EXECUTABLE = "dispatchlens_graphs"
WORD_BITS = 32


class GraphCall(NamedTuple):
    """One dispatch. Its bindings are the work area, the packed weights, and then the resources."""

    symbol: str
    threads: int
    resources: Mapping[Allocation, bool]
    """Each with whether it is written."""
    operands: Mapping[Parameter, HostValue]
    """Each is passed in as many words as its parameter needs."""
    work_bytes: Index
    zeroed_bytes: int
    """How much of the start of the work area must be zero."""

    @property
    def entry(self) -> Entry:
        words = sum(map(word_count, self.operands))
        return Entry(self.symbol, self.threads, range(2 + len(self.resources)), (), range(words), 0, False)


def word_count(parameter: Parameter) -> int:
    """Returns how many push constants a parameter takes."""
    return 2 if bit_width(parameter.type) > WORD_BITS else 1


class SegmentCode(NamedTuple):
    """What runs in the place of a segment, and what runs for it when the module is loaded."""

    segment: Segment
    call: GraphCall
    extents: Sequence[Parameter]
    """The operands that hold an index in only 32 bits."""
    packing_calls: Sequence[GraphCall]
    copied_weights: Mapping[Range, int]
    """Where among the packed weights each weight goes that is read as it is."""
    packed_bytes: int


class SegmentsCode(NamedTuple):
    """The code of some segments, and the object files that they share."""

    codes: Sequence[SegmentCode]
    object_files: Sequence[str]

    @property
    def sites(self) -> list[Op]:
        return [command.op for code in self.codes for command in code.segment.commands]
