"""The host ops that only older releases of IREE have."""

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.operands import take_shape
from dispatchlens_analyses.host.ops import control, hal, hal_commands, stream
from dispatchlens_analyses.host.ops.flow import tensor_operand
from dispatchlens_analyses.host.ops.hal_commands import recorded_into, stated_bindings
from dispatchlens_analyses.host.ssa_values import RankedShape, Value
from dispatchlens_analyses.host.values import Array, byte_length
from dispatchlens_analyses.symbolic.nodes import is_unknown
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import require_shaped

# These mean the same as an op of today.
evaluates("flow.ex.stream.fragment")(control.inline_region)
evaluates("stream.resource.map")(stream.subview)
evaluates("hal.ex.shared_device", "hal.pipeline_layout.lookup")(hal.placeholders)
evaluates("hal.command_buffer.dispatch.symbol")(hal_commands.dispatch)


@evaluates("shapex.make_ranked_shape")
def make_ranked_shape(host: Host, op: Op) -> Value:
    return RankedShape(tuple(host.sizes("result_dim")))


@evaluates("shapex.tie_shape")
def tie_shape(host: Host, op: Op) -> Value:
    """Gives a tensor its size. IREE's first releases state it only after the dispatch that makes the tensor."""
    source = tensor_operand(host, "source")
    if not is_unknown(source.range.length):
        return source
    ranked_shape = host.operand("shape")
    if not isinstance(ranked_shape, RankedShape):
        raise MalformedError("its shape does not come from shapex.make_ranked_shape")
    shaped = require_shaped(op.view.one("source_type"))
    shape = take_shape(shaped, iter(ranked_shape.dynamic_sizes))
    allocation = source.range.allocation
    allocation.size = byte_length(shape, shaped.element)
    return Array(allocation.whole, shape, shaped.element)


@evaluates("hal.command_buffer.push_descriptor_set")
def push_descriptor_set(host: Host, op: Op) -> None:
    if host.size("set") != 0:
        raise ProgramError("only descriptor set 0 is supported", op)
    for ordinal, bound in zip(host.sizes("binding"), stated_bindings(host)):
        if not isinstance(ordinal, int):
            raise MalformedError("the ordinal of a binding is not a number")
        recorded_into(host).pushed_bindings[ordinal] = bound


@evaluates("hal.command_buffer.push_constants")
def push_constants(host: Host, op: Op) -> None:
    recorded_into(host).pushed_constants.update(enumerate(host.push_constants(), op.view.integer("offset")))
