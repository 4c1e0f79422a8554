"""The host code of one benchmark function, in each phase."""

from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.rewrites.site_text import (
    flow_dispatch,
    flow_tensors,
    on_device,
    reference_of,
    slots_of,
    stream_dispatch,
)
from dispatchlens_analyses.rewrites.standalone import Constants, Spelling, affinity_of, block
from dispatchlens_grammar.values.patterns import symbol_text
from dispatchlens_grammar.values.types import is_float, require_shaped, storage_bits

_ATTRIBUTES = 'attributes {iree.abi.stub, iree.reflection = {iree.benchmark = "dispatch"}}'
_VARIABLE = "!stream.resource<variable>"


def _function(name: str, spelling: Spelling, constant: Constants, lines: list[str]) -> str:
    opening = f"{spelling.function} public @{name}(%batch_size: i32) {_ATTRIBUTES}"
    return block(
        opening, [*constant.lines, "%count = arith.index_cast %batch_size : i32 to index", *lines, spelling.ending]
    )


def _batch_loop(constant: Constants) -> str:
    return f"scf.for %turn = {constant(0)} to %count step {constant(1)}"


def stream_form(name: str, dispatch: Dispatch, spelling: Spelling) -> str:
    """The buffer starts as zeros, which are valid indices and no denormals. IREE lowers no scf.for over timepoints."""
    size, on, constant = slots_of(dispatch).size, on_device(dispatch), Constants()
    kind = f"{_VARIABLE}{{{constant(size)}}}"
    captured = f"with(%buffer as %slots: {kind})"

    def ending(timepoint: str) -> list[str]:
        return [
            f"%ready = stream.timepoint.await {timepoint} => %buffer : {kind}",
            f"util.global.store %ready, @{name}_buffer : {_VARIABLE}",
        ]

    fill = f"stream.cmd.fill {constant(0, 'i32')}, %slots[{constant(0)} for {constant(size)}] : i32 -> {kind}"
    setup = [
        *constant.lines,
        f"%buffer = stream.resource.alloc uninitialized{on} : {kind}",
        block(f"%filled = stream.cmd.execute{on} {captured}", [fill], " => !stream.timepoint"),
        *ending("%filled"),
        spelling.initializer_ending,
    ]
    constant = Constants()
    constant(size)
    submission = block(
        f"%after = stream.cmd.execute{on} await(%before) => {captured}",
        [stream_dispatch(dispatch, "%slots", kind, constant)],
        " => !stream.timepoint",
    )
    lines = [
        f"%buffer = util.global.load @{name}_buffer : {_VARIABLE}",
        "%start = stream.timepoint.immediate => !stream.timepoint",
        f"cf.br ^batch({constant(0)}, %start : index, !stream.timepoint)",
        "^batch(%turn: index, %before: !stream.timepoint):",
        "%more = arith.cmpi slt, %turn, %count : index",
        "cf.cond_br %more, ^submit, ^done",
        "^submit:",
        submission,
        f"%next = arith.addi %turn, {constant(1)} : index",
        "cf.br ^batch(%next, %after : index, !stream.timepoint)",
        "^done:",
        *ending("%before"),
    ]
    return "\n".join(
        [
            f"util.global private mutable @{name}_buffer : {_VARIABLE}",
            block("util.initializer", setup),
            _function(name, spelling, constant, lines),
        ]
    )


def flow_form(name: str, dispatch: Dispatch, spelling: Spelling) -> str:
    """Flow has no buffers, so each operand is a global. Barriers keep the dispatch inside its loop."""
    (operands, results), constant, view = flow_tensors(dispatch), Constants(), dispatch.op.view
    variables, setup, turn = [], [], []
    for place, tensor in enumerate(operands):
        shaped, variable = require_shaped(tensor.static), f"@{name}_buffer{place}"
        variables.append(f"util.global private mutable {variable} : {tensor.static}")
        is_plain = not shaped.attributes and "<" not in shaped.element and storage_bits(shaped.element) >= 8
        zero = constant(0.0 if is_float(shaped.element) else 0, shaped.element) if is_plain else None
        made = f"flow.tensor.splat {zero}" if zero else "flow.tensor.empty"
        setup += [
            f"%zeros{place} = {made} : {tensor.static}",
            f"%fresh{place} = util.optimization_barrier %zeros{place} : {tensor.static}",
        ]
        setup.append(f"util.global.store %fresh{place}, {variable} : {tensor.static}")
        turn += [
            f"%stored{place} = util.global.load {variable} : {tensor.static}",
            f"%operand{place} = util.optimization_barrier %stored{place} : {tensor.static}",
        ]
    initializer = block("util.initializer", [*constant.lines, *setup, spelling.initializer_ending])
    constant = Constants()
    lines, made_names = flow_dispatch(dispatch, [f"%operand{place}" for place in range(len(operands))], constant)
    tensor_positions = [position for position, kind in enumerate(view.all("operand_type")) if kind.startswith("tensor")]
    for place, (made_name, result, tie) in enumerate(zip(made_names, results, [*view.ties, *[None] * len(results)])):
        lines.append(f"%kept{place} = util.optimization_barrier {made_name} : {result.static}")
        if tie is not None and operands[tensor_positions.index(tie)].static == result.static:
            lines.append(
                f"util.global.store %kept{place}, @{name}_buffer{tensor_positions.index(tie)} : {result.static}"
            )
    loop = block(_batch_loop(constant), turn + lines)
    return "\n".join([*variables, *([initializer] if operands else []), _function(name, spelling, constant, [loop])])


def hal_form(name: str, dispatch: Dispatch, spelling: Spelling) -> str:
    """One command buffer holds the whole batch."""
    assert dispatch.export
    slots, constant, affinity = slots_of(dispatch), Constants(), affinity_of(dispatch.op)
    placement = f" on({affinity})" if affinity else ""
    resolve = f"%device, %queue = hal.device.resolve{placement} : !hal.device, i64"
    commands = "<%commands : !hal.command_buffer>"
    create = (
        "%commands = hal.command_buffer.create device(%device : "
        '!hal.device) mode(OneShot) categories("Transfer|Dispatch") affinity(%queue) : !hal.command_buffer'
    )

    def submission() -> list[str]:
        return [
            f"hal.command_buffer.finalize{commands}",
            "%none = util.null : !hal.fence",
            '%fence = hal.fence.create device(%device : !hal.device) flags("None") : !hal.fence',
            (
                "hal.device.queue.execute<%device : !hal.device> affinity(%queue) wait(%none) signal(%fence) "
                'commands(%commands) flags("None")'
            ),
            f'%status = hal.fence.await until([%fence]) timeout_millis({constant(-1, "i32")}) flags("None") : i32',
            'util.status.check_ok %status, "the submission failed"',
        ]

    setup = [
        resolve,
        "%allocator = hal.device.allocator<%device : !hal.device> : !hal.allocator",
        '%type = hal.memory_type<"DeviceVisible|DeviceLocal"> : i32',
        '%usage = hal.buffer_usage<"Transfer|DispatchStorage"> : i32',
        (
            "%buffer = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%queue) type(%type) "
            f"usage(%usage) : !hal.buffer{{{constant(slots.size)}}}"
        ),
        create,
        (
            f"hal.command_buffer.fill_buffer{commands} target(%buffer : !hal.buffer)[{constant(0)}, "
            f'{constant(slots.size)}] pattern({constant(0, "i32")} : i32) flags("None")'
        ),
        *submission(),
        f"util.global.store %buffer, @{name}_buffer : !hal.buffer",
    ]
    initializer = block("util.initializer", [*constant.lines, *setup, spelling.initializer_ending])
    constant, reference = Constants(), reference_of(dispatch)
    workload = f" workload([{', '.join(map(constant, dispatch.workload))}])" if dispatch.workload else ""
    words = ", ".join(
        constant(word - (word >> 31 << 32), "i32") for word in dispatch.push_constants if word is not None
    )
    bindings = ",\n".join(
        f"  (%buffer : !hal.buffer)[{constant(offset)}, {constant(length)}]" for offset, length in slots.ranges
    )
    turn = [
        f"hal.command_buffer.dispatch{commands} target(%executable : "
        "!hal.executable)[%function] workgroups([%x, %y, %z])"
        f'{f" constants([{words}])" if words else ""} bindings([\n{bindings}\n]) flags("None")',
        (
            f'hal.command_buffer.execution_barrier{commands} source("Dispatch|CommandRetire") '
            'target("CommandIssue|Dispatch") flags("None")'
        ),
    ]
    lines = [
        resolve,
        create,
        f"%buffer = util.global.load @{name}_buffer : !hal.buffer",
        (
            "%x, %y, %z = hal.executable.calculate_workgroups device(%device : "
            f"!hal.device) target({reference}){workload} : index, index, index"
        ),
        (
            "%executable = hal.executable.lookup device(%device : "
            f"!hal.device) executable({symbol_text(dispatch.export.path[0])}) : !hal.executable"
        ),
        f"%function = hal.executable.lookup.function target(%executable : !hal.executable) function({reference}) : i64",
        block(_batch_loop(constant), turn),
        *submission(),
    ]
    return "\n".join(
        [
            f"util.global private mutable @{name}_buffer : !hal.buffer",
            initializer,
            _function(name, spelling, constant, lines),
        ]
    )
