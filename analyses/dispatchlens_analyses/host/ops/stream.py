"""The resources, files and timepoints of the stream dialect, once it is scheduled."""

import typing

from dispatchlens_analyses.host.arguments import expect_shape
from dispatchlens_analyses.host.commands import AFTER_ALL, Copy, Fill, Released, Wait
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.operands import result_type
from dispatchlens_analyses.host.ssa_values import Fence, Value
from dispatchlens_analyses.host.values import Array, Lifetime
from dispatchlens_analyses.symbolic.nodes import unknown
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import bit_width, require_shaped, resource_lifetime

_LIFETIMES: dict[str, Lifetime] = {lifetime: lifetime for lifetime in typing.get_args(Lifetime)}
_SUCCEEDED = 1  # The first result of an op that may fail to map or import memory. On our device it never does.


@evaluates("stream.resource.alloc", "stream.resource.alloca")
def allocate(host: Host, op: Op) -> list[Value]:
    typed_sizes = zip(host.sizes("result_size"), op.view.result_types)
    is_queued = op.name == "stream.resource.alloca"
    resources = [host.allocate(size, _lifetime_of(resource_type), is_queued) for size, resource_type in typed_sizes]
    return [*resources, host.awaited() | {resource.allocation for resource in resources}]


@evaluates("stream.resource.dealloca", "hal.device.queue.dealloca")
def deallocate(host: Host, op: Op) -> Value:
    host.machine.record(Released(host.resource("source").allocation, op, host.awaited(), host.times))
    return host.signal(host.awaited())


@evaluates("stream.resource.retain")
def retain(host: Host, op: Op) -> None:
    host.other_owners[host.resource("source").allocation] += 1


@evaluates("stream.resource.release", "stream.resource.is_terminal")
def is_last_owner(host: Host, op: Op) -> Value:
    if not host.machine.is_exact:
        return unknown("it depends on how many owners a resource has")
    allocation = host.resource("source").allocation
    is_last = host.other_owners[allocation] == 0
    if op.name == "stream.resource.release" and not is_last:
        host.other_owners[allocation] -= 1
    return int(is_last)


@evaluates("stream.resource.size")
def resource_size(host: Host, op: Op) -> Value:
    return host.resource("source").length


@evaluates("stream.resource.subview")
def subview(host: Host, op: Op) -> Value:
    return host.subrange("source", "result_size")


@evaluates("stream.resource.try_map")
def try_map(host: Host, op: Op) -> list[Value]:
    return [_SUCCEEDED, host.subrange("source", "result_size")]


@evaluates("stream.file.constant", "hal.ex.file.from_memory", "hal.allocator.import")
def wrap_memory(host: Host, op: Op) -> list[Value]:
    """Gives bytes of the host as a file or a buffer. An import has a first result that says whether it worked."""
    wrapped = host.subrange("source")
    return [wrapped] if len(op.results) == 1 else [_SUCCEEDED, wrapped]


@evaluates("stream.file.read", "hal.device.queue.read", "hal.device.queue.copy")
def read_file(host: Host, op: Op) -> Value:
    return host.submit([Copy(op, host.times, host.subrange("source"), host.subrange("target"))])


@evaluates("stream.resource.load", "stream.async.load")
def load(host: Host, op: Op) -> Value:
    return host.read_back(host.resource("source"), host.size("source_offset"), result_type(op))


@evaluates("stream.resource.store")
def store(host: Host, op: Op) -> None:
    pattern = host.pattern()
    length = (bit_width(pattern.type) + 7) // 8
    target = host.resource("target").part(host.size("target_offset"), length)
    host.submit([Fill(op, host.times, target, pattern)], blocks_host=True)


@evaluates("stream.tensor.import")
def import_tensor(host: Host, op: Op) -> Value:
    source = host.operand("source")
    shaped = require_shaped(op.view.require("result_encoding"))
    if isinstance(source, Array) and source.shape is None:
        expect_shape(host, source, host.shape(shaped, "result_dim"), shaped.element)
    return host.resource("source").part(0, host.size("result_size"))


@evaluates("stream.timepoint.immediate", "stream.timepoint.import", "stream.timepoint.join")
def join_timepoints(host: Host, op: Op) -> Value:
    return host.awaited()


@evaluates("stream.timepoint.export", "stream.timepoint.chain_external")
def export_timepoint(host: Host, op: Op) -> Value:
    return Fence(host.signal(host.awaited()))


@evaluates("stream.timepoint.barrier")
def timepoint_barrier(host: Host, op: Op) -> list[Value]:
    return [host.resource("source"), AFTER_ALL]


@evaluates("stream.timepoint.await")
def await_timepoint(host: Host, op: Op) -> list[Value]:
    host.machine.record(Wait(op, host.awaited(), host.times))
    return list(host.resources("source"))


def _lifetime_of(resource_type: str) -> Lifetime:
    stated = resource_lifetime(resource_type) or "external"
    if stated not in _LIFETIMES:
        raise MalformedError(f"'{stated}' is not a lifetime of a resource")
    return _LIFETIMES[stated]
