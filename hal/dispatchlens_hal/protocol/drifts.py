"""What `verify --against` records of a call, and what it finds by comparing two."""

from typing import Literal

import msgspec

from dispatchlens_grammar.positions import Line
from dispatchlens_hal.protocol.common import Place
from dispatchlens_hal.protocol.findings import RunFinding

Cause = Literal["overflow", "underflow", "cancellation", "saturation", "narrow-accumulator", "different-result"]
Evidence = Literal["position", "name", "computation", "values"]
Stage = Literal["import", "compilation", "codegen", "device", "program"]


class Execution(msgspec.Struct, frozen=True):
    """One run of a site, which is the same in every repetition of a call."""

    offset: int
    number: int
    """How often the site has run before."""


class Slot(msgspec.Struct, frozen=True):
    """One of the tensors that an execution writes."""

    execution: Execution
    output: int


class GraphNode(msgspec.Struct, frozen=True, kw_only=True):
    """A node of a framework's graph."""

    name: str
    """Its name, as the locations of the imported model spell it."""
    kind: str
    """Its operator."""
    owner: str
    """What a finding names: the ONNX node itself, or the PyTorch module that it belongs to."""
    only_moves: bool
    """Whether it selects or rearranges values, and computes none."""


class RecordedTensor(Place, frozen=True, kw_only=True):
    """What one execution of a site wrote. An argument, or a result that no one site wrote, is at its function.

    A framework's tensor is what one node made. It has no text, so its place is only its number.
    """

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
    rounding_error: float = 0
    """The relative error that its float types alone explain."""
    is_exact: bool = False
    """Whether it holds integers that were computed without any floats."""
    origin: str | None = None
    """The place that its site was compiled from."""
    weight: str | None = None
    """The name of the largest parameter that its site reads."""
    made_by: GraphNode | None = None


class Recording(msgspec.Struct, frozen=True, kw_only=True):
    """The tensors of one call, in the order in which they were computed, by whatever ran it."""

    path: str
    """The file that holds the values. `drift/recordings.py` writes and reads it."""
    tensors: list[RecordedTensor]
    file_positions: list[int]
    arguments: list[int]
    results: list[int]
    framework: str | None = None
    """The name and the release of the framework that ran the call, if one did."""
    is_quantised: bool = False
    """Whether the framework's model has quantised weights, or quantises its values."""


class PairedValue(Place, frozen=True, kw_only=True):
    """A tensor that both programs compute. A site in a loop has one for each execution."""

    reference_line: int | None
    """The line of the reference that computes it, or null if the reference ran in its framework."""
    reference_offset: int | None
    """The byte offset of that site in the reference's analysed text."""
    reference_node: str | None
    """The node that computes it, if the reference ran in its framework."""
    type: str
    """Its shape and element type."""
    reference_type: str
    """Its shape and element type in the reference."""
    relative_error: float | str
    """`norm(value - reference) / norm(reference)`. One that is not finite is written as text."""
    paired_by: Evidence
    """How it is known to be the same: as a result, by its node, as the same work on paired operands, or by values."""


class Blame(Place, frozen=True, kw_only=True):
    """The first site whose output is much worse than its inputs and its element types explain."""

    reference_line: int | None
    """The line of the reference that computes the same, or null if the reference ran in its framework."""
    reference_offset: int | None
    """The byte offset of that site in the reference's analysed text."""
    cause: Cause
    """Why it is worse."""
    error_of_inputs: float | str | None
    """The largest relative error among the paired tensors that it is made from. These three errors are null if the
    stage is `codegen`."""
    own_error: float | str | None
    """Its relative error when those have the reference's values."""
    result_error_if_fixed: float | str | None
    """The error of the results when this site alone is given the reference's values."""
    reference_node: str | None = None
    """Against a framework, the name of the ONNX node or the path of the PyTorch module that is at fault."""
    stage: Stage | None = None
    """Against a framework, where the fault came in, or null if the file cannot show that."""


class Rounding(msgspec.Struct, frozen=True, kw_only=True):
    """How far rounding moves the values of a model in which no site is to blame."""

    is_enlarged: bool
    """Whether the model enlarges rounding enough to explain the error of its results."""
    sensitivity: float | str
    """The relative change of our own results when the last bits of each tensor are cleared."""
    excused: list[Line]
    """The sites that differ on the reference's operands, but by no more than other rounding moves them."""


class Partner(msgspec.Struct, frozen=True, array_like=True):
    """The reference's tensor for one that a site writes. The views are the fields of `drift/layouts.py`'s `View`."""

    site: int
    """The position of the site among the program's. Unlike an offset, that is the same after a comment is added."""
    execution: int
    output: int
    theirs: int
    """The number of the tensor in the reference's recording."""
    our_view: tuple[tuple[int, ...], ...]
    their_view: tuple[tuple[int, ...], ...]
    element: str
    """The element type that ours was read as, which tells whether signless integers are unsigned."""


class Drift(msgspec.Struct, frozen=True, kw_only=True):
    """How a call's values compare with those of a recorded reference."""

    values: list[PairedValue]
    unpaired: list[Line]
    result_error: float | str
    blame: Blame | None
    findings: list[RunFinding]
    partners: list[Partner]
    rounding: Rounding | None = None
