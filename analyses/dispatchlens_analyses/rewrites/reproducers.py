"""A function that takes one dispatch's operands as arrays, and returns what the dispatch writes."""

import math
from typing import NamedTuple

from dispatchlens_analyses.effects.costs import ParameterValues, parameter_values
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.values import Range, array_type_text
from dispatchlens_analyses.kernels.ir import Buffer
from dispatchlens_analyses.rewrites.devices import on_clause
from dispatchlens_analyses.rewrites.flow_text import FlowTensor, flow_dispatch, flow_signature, is_flow_dispatch
from dispatchlens_analyses.rewrites.mlir_text import Constants, Spelling, block, execution
from dispatchlens_analyses.rewrites.site_text import export_of, slots_of, stream_dispatch, why_not_standalone
from dispatchlens_analyses.symbolic.nodes import Index
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import require_shaped, signless, storage_bits

_ELEMENTS_IN_NPY_FILES = ("f16", "f32", "f64", "i8", "i16", "i32", "i64")
BUFFER_VIEW = "!hal.buffer_view"


class Piece(NamedTuple):
    """A tensor in a binding, which the reproducer takes or returns as one array."""

    binding: int
    offset: int  # In bytes, from the start of the binding.
    shape: tuple[int, ...]
    element: str

    @property
    def length(self) -> int:
        """Its size in bytes."""
        return (math.prod(self.shape) * storage_bits(self.element) + 7) // 8

    @property
    def as_saved(self) -> "Piece":
        """The piece as a `.npy` file holds it, which is as bytes if that format has no type for its elements."""
        if self.element in _ELEMENTS_IN_NPY_FILES:
            return self
        return self._replace(shape=(self.length,), element="i8")

    @property
    def type(self) -> str:
        """The tensor type of the saved array."""
        saved = self.as_saved
        return f"tensor<{array_type_text(saved.shape, saved.element)}>"

    def range_in(self, dispatch: Dispatch) -> Range:
        """Returns the memory that holds the piece at a dispatch."""
        return dispatch.bindings[self.binding].range.part(self.offset, self.length)


class Pieces(NamedTuple):
    """What a reproducer takes and returns. A tensor that is only partly written is in both lists."""

    inputs: list[Piece]
    outputs: list[Piece]


def pieces_of(dispatch: Dispatch) -> Pieces:
    """Returns the tensors that a dispatch reads and writes. Raises `ProgramError` if it can have no reproducer."""
    exports = [dispatch.export] if dispatch.export else []
    if reason := why_not_standalone(dispatch.op, exports):
        raise ProgramError(reason, dispatch.op)
    if export_of(dispatch).kernel.elided:
        raise ProgramError("a constant in its kernel is elided, so IREE would compute something else", dispatch.op)
    return _flow_pieces(dispatch) if is_flow_dispatch(dispatch) else _stream_pieces(dispatch)


def written_parts(dispatch: Dispatch) -> list[tuple[Piece, tuple[slice, ...]]]:
    """Returns each tensor that a dispatch writes to, with the slices of it that hold what is written."""
    export = export_of(dispatch)
    known = parameter_values(dispatch, export.kernel)
    parts = []
    for footprint in filter(lambda footprint: footprint.is_write, export.footprints):
        span = footprint.span
        piece = _piece_of_span(span, _evaluate_to_number(span.byte_length, known, dispatch.op), known, dispatch.op)
        box: tuple[slice, ...] = ()
        if footprint.corners and not span.stated_strides:
            first, last = ([evaluate(index, known) for index in corner] for corner in footprint.corners)
            if all(isinstance(index, int) for index in (*first, *last)):
                box = tuple(slice(start, stop + 1) for start, stop in zip(first, last))
        parts.append((piece, box))
    return parts


def reproducer_function(name: str, dispatch: Dispatch, spelling: Spelling) -> str:
    """Returns a public function whose arguments and results are the pieces of a dispatch."""
    pieces = pieces_of(dispatch)
    constants = Constants()
    if is_flow_dispatch(dispatch):
        body = _flow_body(dispatch, pieces, constants)
    else:
        body = _StreamBody(dispatch, constants).write(pieces)
    arguments = ", ".join(f"%input{number}: {BUFFER_VIEW}" for number in range(len(pieces.inputs)))
    result_names = ", ".join(f"%output{number}" for number in range(len(pieces.outputs)))
    result_types = ", ".join([BUFFER_VIEW] * len(pieces.outputs))
    terminator = spelling.function_return
    if pieces.outputs:
        terminator += f" {result_names} : {result_types}"
    opening = f"{spelling.function} public @{name}({arguments}) -> ({result_types}) attributes {{iree.abi.stub}}"
    return block(opening, [*constants.definitions, *body, terminator]) + "\n"


def _stream_pieces(dispatch: Dispatch) -> Pieces:
    export = export_of(dispatch)
    known = parameter_values(dispatch, export.kernel)
    inputs = []
    outputs = []
    for footprint in sorted(export.footprints, key=lambda footprint: export.kernel.spans.index(footprint.span)):
        span = footprint.span
        length = _evaluate_to_number(span.byte_length, known, dispatch.op)
        piece = _piece_of_span(span, length, known, dispatch.op)
        if footprint.is_write:
            outputs.append(piece)
        if not footprint.is_write or evaluate(footprint.size, known) != length:
            inputs.append(piece)
    return Pieces(list(dict.fromkeys(inputs)), list(dict.fromkeys(outputs)))


def _piece_of_span(span: Buffer, length: int, known: ParameterValues, site: Op) -> Piece:
    offset = _evaluate_to_number(span.offset, known, site)
    shape = tuple(_evaluate_to_number(extent, known, site) for extent in span.shape)
    if span.stated_strides:
        # An array has no gaps between its rows, so it holds the whole span as one row.
        shape = (length * 8 // storage_bits(span.element),)
    return Piece(span.binding or 0, offset, shape, span.element)


def _evaluate_to_number(value: Index, known: ParameterValues, site: Op) -> int:
    number = evaluate(value, known)
    if not isinstance(number, int):
        raise ProgramError("the place of one of its tensors depends on the data", site)
    return number


def _flow_pieces(dispatch: Dispatch) -> Pieces:
    """Returns a piece for each tensor. The bindings are the operands, followed by the results that are not tied."""
    signature = flow_signature(dispatch)
    if any(require_shaped(tensor.static_type).attributes for tensor in signature.operands + signature.results):
        raise ProgramError("its tensors have encodings that are still open; use the stream phase", dispatch.op)
    inputs = [_piece_of_tensor(binding, operand) for binding, operand in enumerate(signature.operands)]
    outputs = []
    next_binding = len(inputs)
    for result, tie in zip(signature.results, signature.ties):
        if tie is None:
            outputs.append(_piece_of_tensor(next_binding, result))
            next_binding += 1
        else:
            outputs.append(_piece_of_tensor(tie, result))
    return Pieces(inputs, outputs)


def _piece_of_tensor(binding: int, tensor: FlowTensor) -> Piece:
    shaped = require_shaped(tensor.static_type)
    shape = tuple(size or 0 for size in shaped.shape)
    return Piece(binding, offset=0, shape=shape, element=signless(shaped.element))


def _flow_body(dispatch: Dispatch, pieces: Pieces, constants: Constants) -> list[str]:
    signature = flow_signature(dispatch)
    lines = []
    operand_names = []
    for number, (piece, operand) in enumerate(zip(pieces.inputs, signature.operands)):
        operand_type = _type_at_abi(piece, operand)
        lines.append(f"%operand{number} = hal.tensor.import %input{number} : {BUFFER_VIEW} -> {operand_type}")
        operand_names.append(f"%operand{number}")
    site = flow_dispatch(dispatch, operand_names, constants)
    lines += site.lines
    for number, (piece, result) in enumerate(zip(pieces.outputs, signature.results)):
        result_type = _type_at_abi(piece, result)
        lines.append(f"%output{number} = hal.tensor.export {site.results[number]} : {result_type} -> {BUFFER_VIEW}")
    return lines


def _type_at_abi(piece: Piece, tensor: FlowTensor) -> str:
    """Returns the type for an import or export, which reinterprets an array that was saved as bytes."""
    if piece.type == tensor.static_type:
        return piece.type
    return f"{piece.type} as {tensor.static_type}"


class _StreamBody:
    """Writes the body of a reproducer in the stream phase.

    The inputs are copied to where the kernel looks for them in one buffer, and the outputs are copied from there. The
    kernel and its push constants can so stay as they are.
    """

    def __init__(self, dispatch: Dispatch, constants: Constants) -> None:
        self._dispatch = dispatch
        self._constants = constants
        self._slots = slots_of(dispatch)
        self._on = on_clause(dispatch.op)
        self._buffer_type = self._resource_type(self._slots.size)
        self._zero = constants.name(0)
        self._lines = [f"%buffer = stream.resource.alloc uninitialized{self._on} : {self._buffer_type}"]
        self._captures = [f"%buffer as %slots: {self._buffer_type}"]

    def write(self, pieces: Pieces) -> list[str]:
        """Returns the lines, which read `%input0`, ... and define `%output0`, ..."""
        copies_in = [self._import_input(number, piece) for number, piece in enumerate(pieces.inputs)]
        copies_out = [self._allocate_output(number, piece) for number, piece in enumerate(pieces.outputs)]
        site = stream_dispatch(self._dispatch, "%slots", self._buffer_type, self._constants)
        opening = f"%done = stream.cmd.execute{self._on} with({', '.join(self._captures)})"
        self._lines.append(execution(opening, [*copies_in, site, *copies_out]))
        for number, piece in enumerate(pieces.outputs):
            self._export_output(number, piece)
        return self._lines

    def _import_input(self, number: int, piece: Piece) -> str:
        """Imports and captures an argument. Returns the command that copies it into its slot."""
        resource_type = self._resource_type(piece.length)
        self._lines.append(
            f"%operand{number} = stream.tensor.import{self._on} %input{number} : "
            f"{BUFFER_VIEW} -> {piece.type} in {resource_type}"
        )
        self._captures.append(f"%operand{number} as %source{number}: {resource_type}")
        operands = f"%source{number}[{self._zero}], {self._place_of(piece)}, {self._constants.name(piece.length)}"
        return f"stream.cmd.copy {operands} : {resource_type} -> {self._buffer_type}"

    def _allocate_output(self, number: int, piece: Piece) -> str:
        """Allocates and captures a result. Returns the command that copies it out of its slot."""
        resource_type = self._resource_type(piece.length)
        self._lines.append(f"%result{number} = stream.resource.alloc uninitialized{self._on} : {resource_type}")
        self._captures.append(f"%result{number} as %target{number}: {resource_type}")
        operands = f"{self._place_of(piece)}, %target{number}[{self._zero}], {self._constants.name(piece.length)}"
        return f"stream.cmd.copy {operands} : {self._buffer_type} -> {resource_type}"

    def _export_output(self, number: int, piece: Piece) -> None:
        resource_type = self._resource_type(piece.length)
        self._lines.append(f"%ready{number} = stream.timepoint.await %done => %result{number} : {resource_type}")
        self._lines.append(
            f"%output{number} = stream.tensor.export{self._on} %ready{number} : "
            f"{piece.type} in {resource_type} -> {BUFFER_VIEW}"
        )

    def _resource_type(self, size: int) -> str:
        return f"!stream.resource<external>{{{self._constants.name(size)}}}"

    def _place_of(self, piece: Piece) -> str:
        offset = self._slots.ranges[piece.binding].offset + piece.offset
        return f"%slots[{self._constants.name(offset)}]"
