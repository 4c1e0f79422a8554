"""A function that takes one dispatch's operands as arrays, and returns what the dispatch writes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.values import Range, array_type_text
from dispatchlens_analyses.rewrites.benchmarks import why_not_standalone
from dispatchlens_analyses.rewrites.site_text import flow_dispatch, flow_tensors, on_device, slots_of, stream_dispatch
from dispatchlens_analyses.rewrites.standalone import Constants, Spelling, block
from dispatchlens_analyses.statistics.costs import parameter_values
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_grammar.values.types import require_shaped, signless, storage_bits

_IN_NPY_FILES = ("f16", "f32", "f64", "i8", "i16", "i32", "i64")


class Piece(NamedTuple):
    """A tensor in a binding."""

    binding: int
    offset: int
    shape: tuple[int, ...]
    element: str

    @property
    def length(self) -> int:
        return (math.prod(self.shape) * storage_bits(self.element) + 7) // 8

    @property
    def as_saved(self) -> "Piece":
        """As bytes, if a .npy file has no type for its elements."""
        return self if self.element in _IN_NPY_FILES else self._replace(shape=(self.length,), element="i8")

    @property
    def type(self) -> str:
        return f"tensor<{array_type_text(self.as_saved.shape, self.as_saved.element)}>"

    def range_in(self, dispatch: Dispatch) -> Range:
        return dispatch.bindings[self.binding].range.part(self.offset, self.length)


def pieces_of(dispatch: Dispatch) -> tuple[list[Piece], list[Piece]]:
    """The inputs and outputs. A tensor that is only partly written is both."""
    if (reason := why_not_standalone(dispatch.op, [dispatch.export] if dispatch.export else [])) or not dispatch.export:
        raise ProgramError(reason or "", dispatch.op)
    if dispatch.export.kernel.elided:
        raise ProgramError("a constant in its kernel is elided, so IREE would compute something else", dispatch.op)
    if dispatch.op.name == "flow.dispatch":
        return _flow_pieces(dispatch)
    known, inputs, outputs = (
        parameter_values(dispatch, dispatch.export.kernel),
        dict[Piece, None](),
        dict[Piece, None](),
    )
    for span, is_write, _, _, size, _ in dispatch.export.footprints:
        offset, length, *shape = (evaluate(each, known) for each in (span.offset, span.byte_length, *span.shape))
        if not all(isinstance(each, int) for each in (offset, length, *shape)):
            raise ProgramError("the place of one of its tensors depends on the data", dispatch.op)
        piece = Piece(
            span.binding or 0,
            offset,
            (length * 8 // storage_bits(span.element),) if span.stated_strides else tuple(shape),
            span.element,
        )
        if is_write:
            outputs[piece] = None
        if not is_write or evaluate(size, known) != length:
            inputs[piece] = None
    return list(inputs), list(outputs)


def _flow_pieces(dispatch: Dispatch) -> tuple[list[Piece], list[Piece]]:
    (operands, results), view = flow_tensors(dispatch), dispatch.op.view
    if any(require_shaped(each.static).attributes for each in operands + results):
        raise ProgramError("its tensors have encodings that are still open; use the stream phase", dispatch.op)

    def piece(binding: int, kind: str) -> Piece:
        shaped = require_shaped(kind)
        return Piece(binding, 0, tuple(size or 0 for size in shaped.shape), signless(shaped.element))

    positions = [position for position, kind in enumerate(view.all("operand_type")) if kind.startswith("tensor")]
    fresh = iter(range(len(operands), len(dispatch.bindings)))
    bindings = [
        next(fresh) if tie is None else positions.index(tie)
        for tie in [*view.ties, *[None] * len(results)][: len(results)]
    ]
    return [piece(*each) for each in enumerate(tensor.static for tensor in operands)], [
        piece(*each) for each in zip(bindings, (tensor.static for tensor in results))
    ]


def reproducer_function(name: str, dispatch: Dispatch, spelling: Spelling) -> str:
    (inputs, outputs), constant = pieces_of(dispatch), Constants()
    body = _flow_body if dispatch.op.name == "flow.dispatch" else _stream_body
    lines = body(dispatch, inputs, outputs, constant)
    arguments = ", ".join(f"%input{place}: !hal.buffer_view" for place in range(len(inputs)))
    names, kinds = (
        ", ".join(f"%output{place}" for place in range(len(outputs))),
        ", ".join(["!hal.buffer_view"] * len(outputs)),
    )
    ending = f"{spelling.ending} {names} : {kinds}" if outputs else spelling.ending
    return (
        block(
            f"{spelling.function} public @{name}({arguments}) -> ({kinds}) attributes {{iree.abi.stub}}",
            [*constant.lines, *lines, ending],
        )
        + "\n"
    )


def _flow_body(dispatch: Dispatch, inputs: Sequence[Piece], outputs: Sequence[Piece], constant: Constants) -> list[str]:
    def seen_as(piece: Piece, static: str) -> str:
        return piece.type if piece.type == static else f"{piece.type} as {static}"

    operands, results = flow_tensors(dispatch)
    lines = [
        f"%operand{place} = hal.tensor.import %input{place} : !hal.buffer_view -> {seen_as(piece, tensor.static)}"
        for place, (piece, tensor) in enumerate(zip(inputs, operands))
    ]
    site, made = flow_dispatch(dispatch, [f"%operand{place}" for place in range(len(inputs))], constant)
    exports = [
        f"%output{place} = hal.tensor.export {made[place]} : {seen_as(piece, tensor.static)} -> !hal.buffer_view"
        for place, (piece, tensor) in enumerate(zip(outputs, results))
    ]
    return lines + site + exports


def _stream_body(
    dispatch: Dispatch, inputs: Sequence[Piece], outputs: Sequence[Piece], constant: Constants
) -> list[str]:
    """Inputs are copied to where the kernel looks for them, so the kernel and its push constants stay as they are."""
    slots, on = slots_of(dispatch), on_device(dispatch)

    def external(size: int) -> str:
        return f"!stream.resource<external>{{{constant(size)}}}"

    def in_slots(piece: Piece) -> str:
        return f"%slots[{constant(bounds(slots.ranges[piece.binding][0] + piece.offset)[0])}]"

    whole, start = external(slots.size), constant(0)
    lines = [f"%buffer = stream.resource.alloc uninitialized{on} : {whole}"]
    captured, before, after = [f"%buffer as %slots: {whole}"], [], []
    for place, piece in enumerate(inputs):
        lines.append(
            f"%operand{place} = stream.tensor.import{on} %input{place} : "
            f"!hal.buffer_view -> {piece.type} in {external(piece.length)}"
        )
        captured.append(f"%operand{place} as %source{place}: {external(piece.length)}")
        before.append(
            f"stream.cmd.copy %source{place}[{start}], {in_slots(piece)}, {constant(piece.length)} : "
            f"{external(piece.length)} -> {whole}"
        )
    for place, piece in enumerate(outputs):
        lines.append(f"%result{place} = stream.resource.alloc uninitialized{on} : {external(piece.length)}")
        captured.append(f"%result{place} as %target{place}: {external(piece.length)}")
        after.append(
            f"stream.cmd.copy {in_slots(piece)}, %target{place}[{start}], {constant(piece.length)} : "
            f"{whole} -> {external(piece.length)}"
        )
    commands = [*before, stream_dispatch(dispatch, "%slots", whole, constant), *after]
    lines.append(
        block(f"%done = stream.cmd.execute{on} with({', '.join(captured)})", commands, " => !stream.timepoint")
    )
    for place, piece in enumerate(outputs):
        lines.append(f"%ready{place} = stream.timepoint.await %done => %result{place} : {external(piece.length)}")
        lines.append(
            f"%output{place} = stream.tensor.export{on} %ready{place} : "
            f"{piece.type} in {external(piece.length)} -> !hal.buffer_view"
        )
    return lines
