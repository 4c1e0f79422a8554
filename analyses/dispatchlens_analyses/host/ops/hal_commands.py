"""The command buffers of the hal dialect: recording commands, and submitting them."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Barrier, BoundRange, Command, Copy, Dispatch, Fill
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.ssa_values import CommandBuffer, DeferredCount, Value, as_size
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.symbolic.nodes import Index, unknown
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op

# What each slot of a command buffer is bound to in one submission.
_BindingTable = Mapping[Allocation, Range]
_Pushed = TypeVar("_Pushed")


@evaluates("hal.command_buffer.create")
def create_command_buffer(host: Host, op: Op) -> Value:
    return CommandBuffer()


@evaluates("hal.executable.calculate_workgroups")
def calculate_workgroups(host: Host, op: Op) -> list[Value]:
    count = DeferredCount(tuple(host.sizes("workload")))
    return [count, count, count]


@evaluates("hal.command_buffer.dispatch")
def dispatch(host: Host, op: Op) -> None:
    counts = host.operands("workload")
    if not counts:
        raise MalformedError("it has no workgroup count")
    command_buffer = recorded_into(host)
    bindings = stated_bindings(host) or _in_order(command_buffer.pushed_bindings)
    command = Dispatch(
        op,
        host.times,
        export=host.dispatched_export(),
        workload=(),
        constants=host.push_constants() or _in_order(command_buffer.pushed_constants),
        # The hal dialect does not say how a binding is accessed.
        bindings=[BoundRange(bound, "rw") for bound in bindings],
    )
    if isinstance(counts[0], DeferredCount):
        command.workload = counts[0].workload
    else:
        command.grid = [as_size(count) for count in counts]
    command_buffer.commands.append(command)


def _in_order(pushed: Mapping[int, _Pushed]) -> list[_Pushed]:
    """Returns what was pushed, up to the first ordinal that has nothing."""
    return [pushed[ordinal] for ordinal in itertools.takewhile(pushed.__contains__, itertools.count())]


@evaluates("hal.command_buffer.execution_barrier")
def execution_barrier(host: Host, op: Op) -> None:
    recorded_into(host).commands.append(Barrier(op, host.times))


@evaluates("hal.command_buffer.fill_buffer")
def fill(host: Host, op: Op) -> None:
    command = Fill(op, host.times, _transfer_range(host, "target"), host.pattern())
    recorded_into(host).commands.append(command)


@evaluates("hal.command_buffer.copy_buffer")
def copy(host: Host, op: Op) -> None:
    command = Copy(op, host.times, _transfer_range(host, "source"), _transfer_range(host, "target"))
    recorded_into(host).commands.append(command)


@evaluates("hal.device.queue.execute", "hal.device.queue.execute.indirect")
def execute(host: Host, op: Op) -> None:
    for command_buffer in host.operands("commands"):
        if not isinstance(command_buffer, CommandBuffer):
            raise ProgramError("only a run decides which command buffer is submitted here", op)
        host.gaps += command_buffer.gaps
        table = _binding_table(host, command_buffer)
        host.submit([_as_submitted(command, table, host.times) for command in command_buffer.commands])


def recorded_into(host: Host) -> CommandBuffer:
    """Returns the command buffer that the op records into. What goes into one that is not known is dropped."""
    subject = host.operand("subject")
    return subject if isinstance(subject, CommandBuffer) else CommandBuffer()


def _buffer_range(host: Host, name: str, offset: Index, length: Index) -> Range:
    """Returns a part of a buffer. A number in the place of a buffer is a slot of the submission's binding table."""
    slot = host.value_named(name)
    if not isinstance(slot, int):
        return host.resource_named(name).part(offset, length)
    slots = recorded_into(host).slots
    if slot not in slots:
        slots[slot] = Allocation(unknown("it is bound later"), "slot", host.op)
    return Range(slots[slot], offset, length)


def _transfer_range(host: Host, field: str) -> Range:
    """Returns the source or the target of a fill or a copy."""
    return _buffer_range(host, host.op.view.one(field), host.size(f"{field}_offset"), host.size("length"))


def stated_bindings(host: Host) -> list[Range]:
    """Returns the ranges that the op lists as its bindings."""
    names = host.op.view.all("resource")
    windows = host.windows("resource", len(names))
    return [_buffer_range(host, name, offset, length) for name, (offset, length) in zip(names, windows)]


def _binding_table(host: Host, command_buffer: CommandBuffer) -> _BindingTable:
    bindings = stated_bindings(host)
    table = {}
    for slot, placeholder in command_buffer.slots.items():
        if not 0 <= slot < len(bindings):
            raise MalformedError(f"its commands use slot {slot}, but it gives {counted(len(bindings), 'binding')}")
        table[placeholder] = bindings[slot]
    return table


def _as_submitted(recorded: Command, table: _BindingTable, times: Index) -> Command:
    """Returns a copy of a command that names the table's buffers in the place of slots."""
    # A command buffer that is recorded in the loop that submits it has counted that loop already.
    command = replace(recorded, times=times if recorded.times == 1 else recorded.times)
    if isinstance(command, Dispatch):
        command.bindings = [BoundRange(_resolved(bound.range, table), bound.access) for bound in command.bindings]
    if isinstance(command, Copy):
        command.source = _resolved(command.source, table)
    if isinstance(command, Copy | Fill):
        command.target = _resolved(command.target, table)
    return command


def _resolved(recorded: Range, table: _BindingTable) -> Range:
    if recorded.allocation not in table:
        return recorded
    return table[recorded.allocation].part(recorded.offset, recorded.length)
