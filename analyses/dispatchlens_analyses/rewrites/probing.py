"""Makes stream IR keep a copy of what each command writes, so that a run on IREE can be followed step by step."""

from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import first_after_devices, on_clause
from dispatchlens_analyses.rewrites.edits import Edit, applied, insertion, lines_before
from dispatchlens_analyses.rewrites.mlir_text import block, spelling_of
from dispatchlens_analyses.rewrites.op_tokens import OpTokens
from dispatchlens_analyses.rewrites.ring_declarations import RING_TYPE, cleared_buffer_initializer
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_text

PROBE_FUNCTION = "__dispatchlens_probe"
_PROBE_GLOBAL = "__dispatchlens_probe_bytes"


class Probe(NamedTuple):
    """Bytes that a command writes, and where their copy goes."""

    command: Op
    binding: int
    """The position of the range among those that the command names."""
    offset: int
    """From the start of that range."""
    length: int
    position: int


def can_probe(command: Op) -> bool:
    """Returns whether an op is a command of a `stream.cmd.execute`."""
    is_command = command.name in ("stream.cmd.dispatch", "stream.cmd.fill", "stream.cmd.copy")
    return is_command and not command.is_generic and _submission_of(command) is not None


def with_probes(program: Program, function: Op, probes: Sequence[Probe], size: int) -> bytes:
    """Returns the module with one more function, which calls `function` and returns the `size` bytes of the copies."""
    by_submission: dict[Op, list[Probe]] = {}
    for probe in probes:
        submission = _submission_of(probe.command)
        assert submission is not None
        by_submission.setdefault(submission, []).append(probe)

    on = on_clause(probes[0].command)
    declarations = [
        f"util.global private @{_PROBE_GLOBAL} : {RING_TYPE}",
        cleared_buffer_initializer(_PROBE_GLOBAL, size, on, spelling_of(program)),
        _probe_function(program, function, size, on),
    ]
    edits = [lines_before(first_after_devices(program), declarations)]
    for number, (submission, own_probes) in enumerate(by_submission.items()):
        edits += _submission_edits(submission, own_probes, f"%probe{number}", size)
    return applied(program.chunk.document.text, edits, program.chunk.start, program.chunk.end)


def _submission_of(command: Op) -> Op | None:
    return next((op for op in command.ancestors() if op.name == "stream.cmd.execute"), None)


def _probe_function(program: Program, function: Op, size: int, on: str) -> str:
    spelling = spelling_of(program)
    argument_types, result_types = function.view.signature
    names = [f"%argument{position}" for position in range(len(argument_types))]
    call = "util.call" if spelling.function == "util.func" else "func.call"
    results = f"%results:{len(result_types)} = " if result_types else ""
    signature = f"({', '.join(argument_types)}) -> ({', '.join(result_types)})"
    lines = [
        f"{results}{call} {symbol_text(function.symbol or '')}({', '.join(names)}) : {signature}",
        f"%size = arith.constant {size} : index",
        f"%bytes = util.global.load @{_PROBE_GLOBAL} : {RING_TYPE}",
        f"%view = stream.tensor.export{on} %bytes : tensor<{size}xi8> in {RING_TYPE}{{%size}} -> !hal.buffer_view",
        f"{spelling.function_return} %view : !hal.buffer_view",
    ]
    arguments = ", ".join(f"{name}: {argument_type}" for name, argument_type in zip(names, argument_types))
    return block(f"{spelling.function} public @{PROBE_FUNCTION}({arguments}) -> !hal.buffer_view", lines)


def _submission_edits(submission: Op, probes: Sequence[Probe], buffer: str, size: int) -> list[Edit]:
    """Returns the edits that capture the copies' buffer under the name `buffer`, and copy after each step."""
    buffer_type = f"{RING_TYPE}{{{buffer}_size}}"
    prologue = [
        f"{buffer} = util.global.load @{_PROBE_GLOBAL} : {RING_TYPE}",
        f"{buffer}_size = arith.constant {size} : index",
    ]
    edits = [OpTokens(submission).appended_to_list(f"{buffer} as {buffer}_captured: {buffer_type}", keyword=b"with")]
    for number, probe in enumerate(probes):
        name = f"{buffer}_{number}"
        resource, start, resource_type = _written_range(probe)
        prologue += [
            f"{name}_offset = arith.constant {probe.offset} : index",
            f"{name}_start = arith.addi {start}, {name}_offset : index",
            f"{name}_length = arith.constant {probe.length} : index",
            f"{name}_position = arith.constant {probe.position} : index",
        ]
        operands = f"{resource}[{name}_start], {buffer}_captured[{name}_position], {name}_length"
        # The copy follows the whole of a concurrent region, whose commands must still run at once.
        step = next(op for op in (probe.command, *probe.command.ancestors()) if op.parent is submission)
        edits.append(insertion(step.end, f"\nstream.cmd.copy {operands} : {resource_type} -> {buffer_type}".encode()))
    return [lines_before(submission, prologue), *edits]


def _written_range(probe: Probe) -> tuple[str, str, str]:
    """Returns the names of a probe's resource and of the offset of its range, and the resource's type with its size."""
    view = probe.command.view
    field, position = ("resource", probe.binding) if view.name == "stream.cmd.dispatch" else ("target", 0)
    resource, offset, resource_type, size = (
        view.all(f"{field}{suffix}")[position] for suffix in ("", "_offset", "_type", "_size")
    )
    return resource, offset, f"{resource_type}{{{size}}}"
