"""The commands of the stream dialect, and the regions that group and submit them."""

from dispatchlens_analyses.host.commands import AccessMode, Barrier, BoundRange, Command, Copy, Dispatch, Fill
from dispatchlens_analyses.host.evaluator import Host, evaluates
from dispatchlens_analyses.host.operands import region_of, require_count
from dispatchlens_analyses.host.ssa_values import Value
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op

_CACHE_OPS = ("stream.cmd.flush", "stream.cmd.invalidate", "stream.cmd.discard")
# The generic form gives a bit for reading and a bit for writing.
_ACCESS_MODES: dict[str, AccessMode] = {"ro": "ro", "wo": "wo", "rw": "rw", "0": "ro", "1": "ro", "2": "wo", "3": "rw"}


@evaluates("stream.cmd.execute")
def execute(host: Host, op: Op) -> Value:
    host.flush()
    host.bind_arguments(region_of(op).blocks[0], host.resources("source"))
    commands: list[Command] = []
    outer_commands = host.open_commands
    host.open_commands = commands
    try:
        record_group(host, op)
    finally:
        host.open_commands = outer_commands
        host.op = op
    return host.submit(commands)


@evaluates("stream.cmd.serial", "stream.cmd.concurrent")
def record_group(host: Host, op: Op) -> None:
    """Records the commands in a region, with barriers between them unless it is concurrent."""
    commands = _open_commands(host)
    count_before = len(commands)
    is_serial = op.name != "stream.cmd.concurrent"
    host.steps += len(op.body)
    for inner in op.body:
        if inner.name == "stream.yield":
            break
        is_command = inner.name.startswith("stream.cmd.") and inner.name not in _CACHE_OPS
        if is_serial and is_command and len(commands) > count_before:
            commands.append(Barrier(inner, host.times))
        host.step(inner)


@evaluates(*_CACHE_OPS)
def control_cache(host: Host, op: Op) -> None:
    """Does nothing, as the host and our device share their memory."""


@evaluates("stream.cmd.fill")
def fill(host: Host, op: Op) -> None:
    _open_commands(host).append(Fill(op, host.times, host.subrange("target"), host.pattern()))


@evaluates("stream.cmd.copy")
def copy(host: Host, op: Op) -> None:
    _open_commands(host).append(Copy(op, host.times, host.subrange("source"), host.subrange("target")))


@evaluates("stream.cmd.dispatch")
def dispatch(host: Host, op: Op) -> None:
    command = Dispatch(
        op,
        host.times,
        export=host.dispatched_export(),
        workload=host.sizes("workload"),
        constants=host.push_constants(),
        bindings=_bindings(host, op),
    )
    _open_commands(host).append(command)


def _open_commands(host: Host) -> list[Command]:
    if host.open_commands is None:
        raise MalformedError("it is not inside a stream.cmd.execute")
    return host.open_commands


def _bindings(host: Host, op: Op) -> list[BoundRange]:
    resources = host.resources("resource")
    windows = host.windows("resource", len(resources))
    modes = [_access_mode(text) for text in op.view.listed("resource_accesses")]
    require_count(modes, len(resources), "access mode")
    return [
        BoundRange(resource.part(offset, length), mode)
        for resource, (offset, length), mode in zip(resources, windows, modes)
    ]


def _access_mode(text: str) -> AccessMode:
    """Returns the mode that a keyword or an attribute such as `1 : i32` states. Any other may read and write."""
    return _ACCESS_MODES.get(text.partition(":")[0].strip(), "rw")
