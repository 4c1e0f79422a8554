"""The hal dialect. Every device is our one device, and fences need no waiting, as work runs in order."""

from dataclasses import dataclass, field, replace
from typing import Any

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.arguments import dimension_of, expect
from dispatchlens_analyses.host.commands import Barrier, BoundRange, Command, Constant, Copy, Dispatch, Fill, Wait
from dispatchlens_analyses.host.evaluator import Host, as_size, evaluates
from dispatchlens_analyses.host.ops.stream import allocate, export_at, read_back, submit, typed_constants
from dispatchlens_analyses.host.values import Allocation, Array, Handle, Range, element_code, element_name
from dispatchlens_analyses.symbolic.nodes import Index, unknown
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import as_int, body_of
from dispatchlens_grammar.values.types import is_scalar, signless


@dataclass(eq=False)
class CommandBuffer:
    commands: list[Command] = field(default_factory=list)
    slots: dict[int, Allocation] = field(default_factory=dict)


@dataclass(frozen=True)
class _Count:
    """One dimension of a workgroup count that is still to be worked out from the workload."""

    workload: tuple[Index, ...]


@evaluates("hal.element_type")
def element_type(host: Host, op: Op) -> Any:
    text = op.view.require("type")
    return element_code(body_of(text).strip() if text.startswith("<") else text)


@evaluates(
    *("hal.devices.count", "hal.encoding_type", "hal.memory_type", "hal.buffer_usage", "hal.devices.get"),
    *("hal.device.resolve", "hal.device.allocator", "hal.ex.shared_device", "hal.fence.create", "hal.fence.join"),
    *(
        "hal.executable.create",
        "hal.executable.lookup",
        "hal.executable.lookup.function",
        "hal.executable.export.ordinal",
    ),
    *("hal.allocator.resolve_memory_properties", "hal.allocator.select", "hal.buffer.assert", "hal.fence.signal"),
    *("hal.command_buffer.finalize", "hal.device.queue.barrier", "hal.device.queue.flush"),
)
def bookkeeping(host: Host, op: Op) -> Any:
    kinds = op.view.result_types if op.view_or_none else [""] * len(op.results)
    return [1 if is_scalar(kind) else Handle(kind) for kind in kinds]


@evaluates("hal.device.query")
def query(host: Host, op: Op) -> Any:
    kind = op.view.result_types[1]
    return [1, 1] if kind == "i1" else [0, as_int(op.view.attribute("value") or op.view.attribute("default") or "0")]


@evaluates("hal.fence.await")
def wait(host: Host, op: Op) -> Any:
    host.machine.record(Wait(op, frozenset(), host.times))
    return 0


@evaluates("hal.buffer_view.dim", "hal.buffer_view.rank")
def dimension(host: Host, op: Op) -> Any:
    array = host.field("subject")
    if not isinstance(array, Array) or (op.name.endswith("rank") and array.shape is None):
        return unknown("it is a size of a buffer view that we know nothing of")
    return len(array.shape or ()) if op.name.endswith("rank") else dimension_of(host, array, op.view.integer("index"))


@evaluates("hal.buffer_view.assert")
def assert_view(host: Host, op: Op) -> None:
    if isinstance(array := host.field("subject"), Array):
        expect(host, array, host.sizes("size"), element_name(host.field("element")))


@evaluates("hal.buffer_view.buffer", "hal.buffer.length")
def buffer_of(host: Host, op: Op) -> Any:
    return host.range("subject").length if op.name.endswith("length") else host.range("subject")


@evaluates("hal.buffer_view.create")
def create_view(host: Host, op: Op) -> Any:
    place = host.range("source").part(host.size("source_offset"), host.size("length"))
    return Array(place, host.sizes("size"), element_name(host.field("element")))


@evaluates("hal.buffer.subspan")
def subspan(host: Host, op: Op) -> Any:
    return host.range("subject").part(host.size("source_offset"), host.size("length"))


@evaluates("hal.buffer.load")
def load(host: Host, op: Op) -> Any:
    return read_back(host, host.range("subject"), host.size("source_offset"), op.view.result_types[0])


@evaluates("hal.allocator.allocate", "hal.device.queue.alloca")
def allocation(host: Host, op: Op) -> Any:
    return allocate(host, host.size("result_size"), "transient" if "queue" in op.name else "external")


@evaluates("hal.command_buffer.create")
def create_commands(host: Host, op: Op) -> Any:
    return CommandBuffer()


@evaluates("hal.executable.calculate_workgroups")
def calculate_workgroups(host: Host, op: Op) -> Any:
    return [_Count(tuple(host.sizes("workload")))] * 3


def _recording(host: Host) -> CommandBuffer:
    buffer = host.field("subject")
    return buffer if isinstance(buffer, CommandBuffer) else CommandBuffer()


def _bound(host: Host, name: str, offset: Index, length: Index) -> Range:
    """A buffer, or a slot of the binding table that comes with the submission."""
    slot = host.get(name)
    if not isinstance(slot, int):
        return host.resource(name).part(offset, length)
    return Range(
        _recording(host).slots.setdefault(slot, Allocation(unknown("it is bound later"), "slot", host.op)),
        offset,
        length,
    )


def _side(host: Host, side: str) -> Range:
    return _bound(host, host.op.view.one(side), host.size(f"{side}_offset"), host.size("length"))


def _bindings(host: Host, op: Op) -> list[Range]:
    parts = zip(op.view.all("resource"), host.sizes("resource_offset"), host.sizes("resource_length"))
    return [_bound(host, *part) for part in parts]


@evaluates("hal.command_buffer.dispatch", "hal.command_buffer.dispatch.symbol")
def dispatch(host: Host, op: Op) -> None:
    counts, bindings = host.fields("workload"), [BoundRange(each, "rw") for each in _bindings(host, op)]
    workload, grid = (counts[0].workload, None) if isinstance(counts[0], _Count) else ((), list(map(as_size, counts)))
    _recording(host).commands.append(
        Dispatch(op, host.times, export_at(host, op), workload, typed_constants(host, op), bindings, grid)
    )


@evaluates("hal.command_buffer.execution_barrier")
def barrier(host: Host, op: Op) -> None:
    _recording(host).commands.append(Barrier(op, host.times))


@evaluates("hal.command_buffer.fill_buffer")
def fill(host: Host, op: Op) -> None:
    pattern = Constant(host.field("scalar"), signless(op.view.one("scalar_type")))
    _recording(host).commands.append(Fill(op, host.times, _side(host, "target"), pattern))


@evaluates("hal.command_buffer.copy_buffer")
def copy(host: Host, op: Op) -> None:
    _recording(host).commands.append(Copy(op, host.times, _side(host, "source"), _side(host, "target")))


@evaluates("hal.device.queue.execute", "hal.device.queue.execute.indirect")
def execute(host: Host, op: Op) -> None:
    for buffer in host.fields("commands"):
        if not isinstance(buffer, CommandBuffer):
            raise ProgramError("only a run decides which command buffer is submitted here", op)
        bindings = _bindings(host, op)
        table = {allocation: bindings[slot] for slot, allocation in buffer.slots.items()}
        submit(host, [_resolved(command, table, host.times) for command in buffer.commands])


def _resolved(command: Command, table: dict[Allocation, Range], times: Index) -> Command:
    def place(bound: Range) -> Range:
        return table[bound.allocation].part(bound.offset, bound.length) if bound.allocation in table else bound

    changes: dict[str, Any] = {
        side: place(getattr(command, side)) for side in ("source", "target") if hasattr(command, side)
    }
    if isinstance(command, Dispatch):
        changes["bindings"] = [BoundRange(place(each.range), each.access) for each in command.bindings]
    # A command buffer that is recorded in the loop that submits it has counted that loop already.
    return replace(command, times=times if command.times == 1 else command.times, **changes)
