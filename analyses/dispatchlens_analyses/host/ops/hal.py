"""The devices, buffers and fences of the hal dialect.

Every device is our one device.
"""

import re

from dispatchlens_analyses.host.arguments import dimension_of, expect_shape
from dispatchlens_analyses.host.commands import Wait
from dispatchlens_analyses.host.element_types import element_code, element_name
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.operands import result_type
from dispatchlens_analyses.host.ssa_values import Fence, Value
from dispatchlens_analyses.host.values import Array, Handle
from dispatchlens_analyses.model.functions import enclosing_function, is_initializer
from dispatchlens_analyses.model.globs import matches
from dispatchlens_analyses.symbolic.nodes import unknown
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import body_of
from dispatchlens_grammar.values.patterns import STRING, unquote
from dispatchlens_grammar.values.scalars import scalar_value
from dispatchlens_grammar.values.types import is_scalar, signless

_STATUS_OK = 0
_UNKNOWN_VIEW = "it is a size of a buffer view that we know nothing of"


@evaluates(
    "hal.allocator.resolve_memory_properties",
    "hal.allocator.select",
    "hal.buffer.assert",
    "hal.buffer_usage",
    "hal.command_buffer.finalize",
    "hal.device.allocator",
    "hal.device.queue.flush",
    "hal.device.resolve",
    "hal.devices.count",
    "hal.devices.get",
    "hal.encoding_type",
    "hal.executable.create",
    "hal.executable.export.ordinal",
    "hal.executable.lookup",
    "hal.executable.lookup.function",
    "hal.fence.signal",
    "hal.memory_type",
)
def placeholders(host: Host, op: Op) -> list[Value]:
    """Gives stand-ins for results that only a real HAL uses. A number is 1, which is right for `hal.devices.count`."""
    view = op.view_or_none
    if view is None:
        return [Handle("") for _ in op.results]
    return [1 if is_scalar(stated_type) else Handle(stated_type) for stated_type in view.result_types]


@evaluates("hal.element_type")
def element_type(host: Host, op: Op) -> Value:
    attribute = op.view.require("type")
    return element_code(body_of(attribute).strip() if attribute.startswith("<") else attribute)


@evaluates("hal.device.query")
def query(host: Host, op: Op) -> list[Value]:
    """Gives whether the device knows the key, and the answer.

    It has any feature that the HAL itself names, but of the executable formats only those that the module holds.
    """
    answer_type = result_type(op, 1)
    spelled = f"{op.view.attribute('category') or ''} {op.view.attribute('key') or ''}"
    category, _, key = "::".join(map(unquote, re.findall(STRING, spelled))).partition("::")
    if answer_type == "i1" and category == "hal.executable.format" and not _selects_device(op):
        return [1, int(any(matches(key, stated) for stated in host.program.executable_formats()))]
    if answer_type == "i1" and category.startswith("hal."):
        return [1, 1]
    default = op.view.attribute("value") or op.view.attribute("default") or "0"
    return [0, scalar_value(default, signless(answer_type))]


def _selects_device(query: Op) -> bool:
    """Returns whether a query is part of the search for a device, which ours must pass even without an executable."""
    function = enclosing_function(query)
    return function is not None and is_initializer(function) and function.holds_any(("hal.devices.count",))


@evaluates("hal.fence.create")
def create_fence(host: Host, op: Op) -> Value:
    return Fence()


@evaluates("hal.fence.join")
def join_fences(host: Host, op: Op) -> Value:
    return Fence(host.awaited())


@evaluates("hal.device.queue.barrier")
def queue_barrier(host: Host, op: Op) -> None:
    host.signal(host.awaited())


@evaluates("hal.fence.await")
def await_fence(host: Host, op: Op) -> Value:
    host.machine.record(Wait(op, host.awaited(), host.times))
    return _STATUS_OK


@evaluates("hal.buffer_view.dim")
def view_dimension(host: Host, op: Op) -> Value:
    array = host.operand("subject")
    if not isinstance(array, Array):
        return unknown(_UNKNOWN_VIEW)
    return dimension_of(host, array, op.view.integer("index"))


@evaluates("hal.buffer_view.rank")
def view_rank(host: Host, op: Op) -> Value:
    array = host.operand("subject")
    if not isinstance(array, Array) or array.shape is None:
        return unknown(_UNKNOWN_VIEW)
    return len(array.shape)


@evaluates("hal.buffer_view.assert")
def assert_view(host: Host, op: Op) -> None:
    array = host.operand("subject")
    if isinstance(array, Array):
        expect_shape(host, array, host.sizes("size"), _stated_element(host))


@evaluates("hal.buffer_view.create")
def create_view(host: Host, op: Op) -> Value:
    viewed = host.subrange("source")
    if viewed.allocation.kind == "transient":
        viewed.allocation.kind = "external"  # The hal dialect states no lifetimes, and this is how a result shows.
    return Array(viewed, host.sizes("size"), _stated_element(host))


@evaluates("hal.buffer_view.buffer")
def view_buffer(host: Host, op: Op) -> Value:
    return host.resource("subject")


@evaluates("hal.buffer.length")
def buffer_length(host: Host, op: Op) -> Value:
    return host.resource("subject").length


@evaluates("hal.buffer.subspan")
def subspan(host: Host, op: Op) -> Value:
    return host.resource("subject").part(host.size("source_offset"), host.size("length"))


@evaluates("hal.buffer.load")
def load(host: Host, op: Op) -> Value:
    return host.read_back(host.resource("subject"), host.size("source_offset"), result_type(op))


@evaluates("hal.allocator.allocate")
def allocate(host: Host, op: Op) -> Value:
    return host.allocate(host.size("result_size"), "external")


@evaluates("hal.device.queue.alloca")
def allocate_on_queue(host: Host, op: Op) -> Value:
    buffer = host.allocate(host.size("result_size"), "transient", is_queued=True)
    host.signal(host.awaited() | {buffer.allocation})
    return buffer


def _stated_element(host: Host) -> str | None:
    """Returns the element type whose number is the op's `element` operand, if that is known."""
    code = host.operand("element")
    return element_name(code) if isinstance(code, int) else None
