"""The stream dialect once commands are scheduled: resources, timepoints and submissions.

A timepoint is the set of submissions that it waits for.
"""

from collections.abc import Sequence
from typing import Any

from dispatchlens_analyses.host.arguments import expect
from dispatchlens_analyses.host.commands import (
    Allocated,
    Barrier,
    BoundRange,
    Constant,
    Copy,
    Dispatch,
    Fill,
    Readback,
    Released,
    Submission,
    Wait,
)
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.values import Allocation, Array, Handle, Range
from dispatchlens_analyses.model.executables import Export
from dispatchlens_analyses.symbolic.nodes import Index
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import Part
from dispatchlens_grammar.values.patterns import unquote
from dispatchlens_grammar.values.types import bit_width, require_shaped, resource_lifetime, signless

_ACCESSES = {"1": "ro", "2": "wo", "3": "rw", "0": "ro"}


def access_modes(op: Op) -> list[str]:
    return [_ACCESSES.get(text.partition(":")[0].strip(), text) for text in op.view.listed("resource_accesses")]


def awaited(host: Host) -> frozenset[Submission]:
    return frozenset[Submission]().union(*(value for value in host.fields("await") if isinstance(value, frozenset)))


def export_at(host: Host, op: Op) -> Export | None:
    site = host.program.site_of(op)
    return host.program.export_at(site) if site else None


def typed_constants(host: Host, op: Op) -> list[Constant]:
    types = dict(op.view.typed_operands())
    return [Constant(host.get(name), signless(types.get(name, "i32"))) for name in op.view.all("operand")]


def allocate(host: Host, size: Index, kind: str) -> Range:
    allocation = Allocation(size, kind, host.op)
    host.machine.record(Allocated(allocation))
    return allocation.whole


def submit(host: Host, commands: Sequence[Any]) -> frozenset[Submission]:
    submission = Submission(host.op, commands, awaited(host))
    host.machine.record(submission)
    return frozenset((submission,))


def read_back(host: Host, source: Range, offset: Index, element: str) -> Any:
    host.flush()
    place = source.part(offset, (bit_width(element) + 7) // 8)
    host.machine.record(Readback(host.op, place, host.times))
    return host.machine.read(place, signless(element), host.op)


@evaluates("stream.resource.alloc", "stream.resource.alloca")
def allocation(host: Host, op: Op) -> Any:
    sizes = zip(host.sizes("result_size"), op.view.result_types)
    return [*(allocate(host, size, resource_lifetime(kind) or "external") for size, kind in sizes), awaited(host)]


@evaluates("stream.resource.dealloca", "hal.device.queue.dealloca")
def deallocation(host: Host, op: Op) -> Any:
    host.machine.record(Released(host.range("source").allocation))
    return awaited(host)


@evaluates("stream.resource.size")
def size_of(host: Host, op: Op) -> Any:
    return host.range("source").length


@evaluates("stream.resource.subview", "stream.resource.map", "stream.resource.try_map")
def subview(host: Host, op: Op) -> Any:
    view = host.range("source").part(host.size("source_offset"), host.size("result_size"))
    return [1, view] if op.name.endswith("try_map") else view


@evaluates("stream.file.constant", "hal.ex.file.from_memory", "hal.allocator.import")
def file(host: Host, op: Op) -> Any:
    view = host.range("source").part(host.size("source_offset"), host.size("length"))
    return [1, view][-len(op.results) :]


@evaluates("stream.resource.load", "stream.async.load")
def load(host: Host, op: Op) -> Any:
    return read_back(host, host.range("source"), host.size("source_offset"), op.view.result_types[0])


@evaluates("stream.resource.store")
def store(host: Host, op: Op) -> None:
    kind = signless(op.view.one("scalar_type"))
    target = host.range("target").part(host.size("target_offset"), (bit_width(kind) + 7) // 8)
    submit(host, [Fill(op, host.times, target, Constant(host.field("scalar"), kind))])


@evaluates("stream.tensor.import")
def import_tensor(host: Host, op: Op) -> Any:
    source, shaped = host.field("source"), require_shaped(op.view.require("result_encoding"))
    if isinstance(source, Array) and source.shape is None:
        expect(host, source, host.shape(shaped, host.sizes("result_dim")), shaped.element)
    return host.range("source").part(0, host.size("result_size"))


@evaluates("stream.tensor.export")
def export_tensor(host: Host, op: Op) -> Any:
    shaped = require_shaped(op.view.require("source_encoding"))
    return Array(host.range("source"), host.shape(shaped, host.sizes("source_dim")), shaped.element)


@evaluates("stream.timepoint.immediate", "stream.timepoint.import", "stream.timepoint.join")
def timepoint(host: Host, op: Op) -> Any:
    return awaited(host)


@evaluates("stream.timepoint.export", "stream.timepoint.chain_external")
def fence(host: Host, op: Op) -> Any:
    return Handle("!hal.fence")


@evaluates("stream.timepoint.barrier")
def barrier(host: Host, op: Op) -> Any:
    return [host.range("source"), frozenset()]


@evaluates("stream.timepoint.await")
def wait(host: Host, op: Op) -> Any:
    host.machine.record(Wait(op, awaited(host), host.times))
    return list(map(host.resource, op.view.all("source"), op.view.all("source_size")))


@evaluates("stream.cmd.execute")
def execute(host: Host, op: Op) -> Any:
    host.flush()
    block = op.regions[0].blocks[0]
    host.values.update(
        zip(
            (name for name, _ in block.arguments),
            list(map(host.resource, op.view.all("source"), op.view.all("source_size"))),
        )
    )
    host.commands = []
    group(host, op)
    host.op = op
    return submit(host, host.commands)


@evaluates("stream.cmd.serial", "stream.cmd.concurrent")
def group(host: Host, op: Op) -> None:
    host.steps += len(op.body)
    start = len(host.commands)
    for inner in op.body:
        if inner.name == "stream.yield":
            break
        is_command = inner.name.startswith("stream.cmd.") and inner.name not in _CACHE_OPS
        if is_command and op.name != "stream.cmd.concurrent" and len(host.commands) > start:
            host.commands.append(Barrier(inner, host.times))
        host.step(inner)


_CACHE_OPS = ("stream.cmd.flush", "stream.cmd.invalidate", "stream.cmd.discard")


@evaluates(*_CACHE_OPS)
def cache_control(host: Host, op: Op) -> None:
    return None


@evaluates("stream.cmd.fill")
def fill(host: Host, op: Op) -> None:
    target = host.range("target").part(host.size("target_offset"), host.size("length"))
    host.commands.append(
        Fill(op, host.times, target, Constant(host.field("scalar"), signless(op.view.one("scalar_type"))))
    )


def copy_command(host: Host) -> Copy:
    source, target = (
        host.range(side).part(host.size(f"{side}_offset"), host.size("length")) for side in ("source", "target")
    )
    return Copy(host.op, host.times, source, target)


@evaluates("stream.cmd.copy")
def copy(host: Host, op: Op) -> None:
    host.commands.append(copy_command(host))


@evaluates("stream.file.read", "hal.device.queue.read", "hal.device.queue.copy")
def read_file(host: Host, op: Op) -> Any:
    return submit(host, [copy_command(host)])


@evaluates("stream.cmd.dispatch")
def dispatch(host: Host, op: Op) -> None:
    resources = map(host.resource, op.view.all("resource"), op.view.all("resource_size"))
    parts = zip(resources, host.sizes("resource_offset"), host.sizes("resource_length"), access_modes(op), strict=True)
    bindings = [BoundRange(resource.part(offset, length), access) for resource, offset, length, access in parts]
    host.commands.append(
        Dispatch(op, host.times, export_at(host, op), host.sizes("workload"), typed_constants(host, op), bindings)
    )


def _parameters(host: Host, op: Op, lengths: Sequence[Index]) -> list[Range]:
    def text(item: str) -> str:
        source = host.resource(item).allocation.op if item[0] == "%" else None
        return unquote((source.view.require("value") if source else item).partition('" :')[0].removesuffix('"') + '"')

    view = op.view
    scopes = [
        text(item) for item in view.all("scope") or view.listed("source_scope") if item[0] != "%" or host.get(item)
    ]
    keys = map(text, view.all("key") or view.listed("source_keys") or view.listed("source_key"))
    ranges = []
    for key, offset, length in zip(keys, host.sizes("source_offset"), lengths, strict=True):
        size = offset + length
        part = Part(0, size if isinstance(size, int) else 0, None, (scopes[0] if scopes else "", key))
        ranges.append(Range(Allocation(size, "constant", op, [part]), offset, length))
    return ranges


@evaluates("stream.cmd.parameter.load")
def load_parameters(host: Host, op: Op) -> Any:
    return [*_parameters(host, op, host.sizes("result_size")), awaited(host)]


@evaluates("stream.cmd.parameter.read", "stream.cmd.parameter.gather")
def read_parameters(host: Host, op: Op) -> Any:
    target, pieces = host.range("target"), zip(_parameters(host, op, host.sizes("length")), host.sizes("target_offset"))
    return submit(host, [Copy(op, host.times, source, target.part(offset, source.length)) for source, offset in pieces])
