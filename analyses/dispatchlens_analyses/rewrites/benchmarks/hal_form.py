"""The host code of a benchmark in hal ops: one command buffer holds the whole batch."""

from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.model.program import program_of
from dispatchlens_analyses.rewrites.benchmarks.batches import batch_function, counted_loop
from dispatchlens_analyses.rewrites.devices import affinity_of, only_affinity
from dispatchlens_analyses.rewrites.mlir_text import Constants, Spelling, initializer
from dispatchlens_analyses.rewrites.site_text import export_of, reference_of, slots_of
from dispatchlens_grammar.values.patterns import symbol_text

_DEVICE = "%device : !hal.device"
_COMMANDS = "%commands : !hal.command_buffer"
_BUFFER = "%buffer : !hal.buffer"
_EXECUTABLE = "%executable : !hal.executable"
_NO_FLAGS = 'flags("None")'
_NO_TIMEOUT = -1

_CREATE_COMMAND_BUFFER = (
    f'%commands = hal.command_buffer.create device({_DEVICE}) mode(OneShot) categories("Transfer|Dispatch") '
    "affinity(%queue) : !hal.command_buffer"
)
_BARRIER = (
    f'hal.command_buffer.execution_barrier<{_COMMANDS}> source("Dispatch|CommandRetire") '
    f'target("CommandIssue|Dispatch") {_NO_FLAGS}'
)


def hal_form(name: str, dispatch: Dispatch, spelling: Spelling, fills: bool = True) -> str:
    """Returns a global for the buffer, the initializer that allocates and `fills` it, and the benchmark's function."""
    variable = f"@{name}_buffer"
    constants = Constants()
    body = _batch(variable, dispatch, constants)
    parts = [
        f"util.global private mutable {variable} : !hal.buffer",
        initializer(_setup(variable, dispatch, fills), spelling),
        batch_function(name, body, constants, spelling),
    ]
    return "\n".join(parts)


def _setup(variable: str, dispatch: Dispatch, fills: bool) -> list[str]:
    """Returns the ops that allocate the buffer and fill it with zeros, which gives it pages of its own."""
    constants = Constants()
    size = constants.name(slots_of(dispatch).size)
    start = constants.name(0)
    pattern = constants.name(0, "i32")
    allocate = (
        "%buffer = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%queue) type(%type) "
        f"usage(%usage) : !hal.buffer{{{size}}}"
    )
    fill = (
        f"hal.command_buffer.fill_buffer<{_COMMANDS}> target({_BUFFER})[{start}, {size}] "
        f"pattern({pattern} : i32) {_NO_FLAGS}"
    )
    lines = [
        _resolve_device(dispatch),
        f"%allocator = hal.device.allocator<{_DEVICE}> : !hal.allocator",
        '%type = hal.memory_type<"DeviceVisible|DeviceLocal"> : i32',
        '%usage = hal.buffer_usage<"Transfer|DispatchStorage"> : i32',
        allocate,
        *([_CREATE_COMMAND_BUFFER, fill, *_submit_and_wait(constants)] if fills else []),
        f"util.global.store %buffer, {variable} : !hal.buffer",
    ]
    return constants.definitions + lines


def _batch(variable: str, dispatch: Dispatch, constants: Constants) -> list[str]:
    """Returns the ops that record the dispatch `%count` times, with a barrier after each, and run that."""
    reference = reference_of(dispatch)
    executable = symbol_text(export_of(dispatch).path[0])
    workload = f" workload([{constants.names(dispatch.workload)}])" if dispatch.workload else ""
    count_workgroups = (
        f"%x, %y, %z = hal.executable.calculate_workgroups device({_DEVICE}) target({reference}){workload} "
        ": index, index, index"
    )
    loop = counted_loop("%count", [_record_dispatch(dispatch, constants), _BARRIER], constants)
    return [
        _resolve_device(dispatch),
        _CREATE_COMMAND_BUFFER,
        f"%buffer = util.global.load {variable} : !hal.buffer",
        count_workgroups,
        f"%executable = hal.executable.lookup device({_DEVICE}) executable({executable}) : !hal.executable",
        f"%function = hal.executable.lookup.function target({_EXECUTABLE}) function({reference}) : i64",
        loop,
        *_submit_and_wait(constants),
    ]


def _record_dispatch(dispatch: Dispatch, constants: Constants) -> str:
    words = [constants.name(_as_signed(word), "i32") for word in dispatch.push_constants if word is not None]
    push_constants = f" constants([{', '.join(words)}])" if words else ""
    bindings = ",\n".join(
        f"  ({_BUFFER})[{constants.name(slot.offset)}, {constants.name(slot.length)}]"
        for slot in slots_of(dispatch).ranges
    )
    return (
        f"hal.command_buffer.dispatch<{_COMMANDS}> target({_EXECUTABLE})[%function] workgroups([%x, %y, %z])"
        f"{push_constants} bindings([\n{bindings}\n]) {_NO_FLAGS}"
    )


def _as_signed(word: int) -> int:
    """Returns the `i32` that has the same bits as an unsigned word."""
    return word - (1 << 32) if word >= 1 << 31 else word


def _resolve_device(dispatch: Dispatch) -> str:
    affinity = affinity_of(dispatch.op) or only_affinity(program_of(dispatch.op.anchor.chunk))
    on = f" on({affinity})" if affinity else ""
    return f"%device, %queue = hal.device.resolve{on} : !hal.device, i64"


def _submit_and_wait(constants: Constants) -> list[str]:
    timeout = constants.name(_NO_TIMEOUT, "i32")
    execute = (
        f"hal.device.queue.execute<{_DEVICE}> affinity(%queue) wait(%none) signal(%fence) "
        f"commands(%commands) {_NO_FLAGS}"
    )
    return [
        f"hal.command_buffer.finalize<{_COMMANDS}>",
        "%none = util.null : !hal.fence",
        f"%fence = hal.fence.create device({_DEVICE}) {_NO_FLAGS} : !hal.fence",
        execute,
        f"%status = hal.fence.await until([%fence]) timeout_millis({timeout}) {_NO_FLAGS} : i32",
        'util.status.check_ok %status, "the submission failed"',
    ]
