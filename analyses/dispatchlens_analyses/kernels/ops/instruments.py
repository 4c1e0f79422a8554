"""The hal.instrument ops, with which a kernel writes records to a ring buffer."""

from dispatchlens_analyses.kernels.builder import KernelBuilder, lowers
from dispatchlens_analyses.kernels.effect_nodes import Recorded
from dispatchlens_analyses.kernels.elements import cast, parts_of
from dispatchlens_analyses.kernels.ir import AccessRecord, Effect, Load, TextRecord, ValueRecord
from dispatchlens_analyses.kernels.operands import OpReader
from dispatchlens_analyses.kernels.ops.memory import memory_operand
from dispatchlens_analyses.symbolic.nodes import INDEX, Node, free_in, lift
from dispatchlens_analyses.symbolic.value_nodes import Complex
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.patterns import unquote


def _with_effect(builder: KernelBuilder, value: Node, effect: Effect) -> Node:
    """Returns the value. Inside a scalar body, the effect happens wherever that value is computed."""
    if any(isinstance(operand, Complex) for operand in (value, *effect.operands)):
        raise MalformedError("only real numbers can be recorded")
    if not builder.context.is_in_scalar_body:
        builder.statements.emit(effect)
        return value
    (operand,) = effect.operands
    return Recorded(value, operand, map(lift, builder.context.loop_indices), effect.record)


@lowers("hal.instrument.workgroup")
def record_workgroup(builder: KernelBuilder, op: OpReader) -> Node:
    """Notes the ring and the site for the compiler, which writes the record. Nothing reads the resulting key."""
    ring = memory_operand(builder, op, "ring")
    site_id = cast(op.scalar("site"), INDEX, is_signed=False)
    if site_id.free or site_id.is_data:
        raise MalformedError("its site must be a constant or a push constant")
    if not isinstance(ring.places.value, Load):
        raise MalformedError("its ring cannot hold complex numbers")
    builder.kernel.ring = ring.places.value.buffer
    builder.kernel.site_id = site_id
    return lift(0)


@lowers("hal.instrument.value")
def record_value(builder: KernelBuilder, op: OpReader) -> Node:
    value = op.scalar("operand")
    return _with_effect(builder, value, Effect(ValueRecord(op.view.integer("ordinal")), [value]))


@lowers("hal.instrument.print")
def record_text(builder: KernelBuilder, op: OpReader) -> None:
    """Prints in a statement of its own, so inside a scalar body it cannot show what differs between the elements."""
    values = parts_of(op.scalars("operand"))
    known_counters = {builder.workgroup, *(loop.counter for loop in builder.context.loops)}
    if not free_in(*values) <= known_counters:
        raise MalformedError("an element cannot be printed inside the body of another op")
    builder.statements.emit(Effect(TextRecord(unquote(op.view.require("format"))), values))


@lowers("hal.instrument.memory.load", "hal.instrument.memory.store")
def record_access(builder: KernelBuilder, op: OpReader) -> Node:
    place = memory_operand(builder, op, "target").places.at(op.indices("place"))
    effect = Effect(AccessRecord(is_store=op.name == "hal.instrument.memory.store"), [place])
    return _with_effect(builder, op.scalar("operand"), effect)
