"""What `verify --against` records of a call, and what it finds by comparing two."""

from typing import Literal

import msgspec

from dispatchlens_grammar.positions import Line
from dispatchlens_hal.protocol.common import Place
from dispatchlens_hal.protocol.findings import RunFinding

Cause = Literal["overflow", "underflow", "cancellation", "saturation", "narrow-accumulator", "different-result"]
Evidence = Literal["position", "computation", "values"]


class Execution(msgspec.Struct, frozen=True):
    """One run of a site, which is the same in every repetition of a call."""

    offset: int
    number: int
    """How often the site has run before."""


class Slot(msgspec.Struct, frozen=True):
    """One of the tensors that an execution writes."""

    execution: Execution
    output: int


class RecordedTensor(Place, frozen=True, kw_only=True):
    """What one execution of a site wrote. An argument, or a result that no one site wrote, is at its function."""

    shape: tuple[int, ...]
    element: str
    operands: list[int]
    """The numbers of the earlier tensors that it was computed from."""
    slot: Slot | None = None
    """None for a tensor that is at its function."""
    work: dict[str, int] = msgspec.field(default_factory=dict)
    """How often its site names each op that computes."""
    allowed_error: float = 0
    """The relative error that the element types of its site explain."""
    is_exact: bool = False
    """Whether it holds integers that were computed without any floats."""
    origin: str | None = None
    """The place that its site was compiled from."""
    weight: str | None = None
    """The name of the largest parameter that its site reads."""


class Recording(msgspec.Struct, frozen=True, kw_only=True):
    """The tensors of one call, in the order in which they were computed, by whatever ran it."""

    path: str
    """The file that holds the values. `drift/recordings.py` writes and reads it."""
    tensors: list[RecordedTensor]
    file_positions: list[int]
    arguments: list[int]
    results: list[int]


class PairedValue(Place, frozen=True, kw_only=True):
    """A tensor that both programs compute. A site in a loop has one for each execution."""

    reference_line: int
    """The line of the reference that computes it."""
    reference_offset: int
    """The byte offset of that site in the reference's analysed text."""
    type: str
    """Its shape and element type."""
    reference_type: str
    """Its shape and element type in the reference."""
    relative_error: float | str
    """`norm(value - reference) / norm(reference)`. One that is not finite is written as text."""
    paired_by: Evidence
    """How it is known to be the same: as a result, as the same work on paired operands, or by its values."""


class Blame(Place, frozen=True, kw_only=True):
    """The first site whose output is much worse than its inputs and its element types explain."""

    reference_line: int
    """The line of the reference that computes the same."""
    reference_offset: int
    """The byte offset of that site in the reference's analysed text."""
    cause: Cause
    """Why it is worse."""
    error_of_inputs: float | str
    """The largest relative error among the paired tensors that it is made from."""
    own_error: float | str
    """Its relative error when those have the reference's values."""
    result_error_if_fixed: float | str
    """The error of the results when this site alone is given the reference's values."""


class Drift(msgspec.Struct, frozen=True, kw_only=True):
    """How a call's values compare with those of a recorded reference."""

    values: list[PairedValue]
    unpaired: list[Line]
    result_error: float | str
    blame: Blame | None
    findings: list[RunFinding]
