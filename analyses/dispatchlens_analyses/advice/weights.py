"""Advice on weights that are transposed, converted or dequantised after they were stored."""

from collections.abc import Iterator

from dispatchlens_analyses.advice.evidence import Advice, Subject, bytes_written_by
from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.effects.data_flow import data_flow
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.model.kinds import WorkKind, kind_of
from dispatchlens_analyses.statistics.memory_needs import needs_of
from dispatchlens_analyses.symbolic.nodes import minimum
from dispatchlens_analyses.symbolic.sizes import typical
from dispatchlens_analyses.units import byte_size, counted

_TRANSPOSING_OPS = ("linalg.generic", "linalg.transpose")
_HOISTED_BY_DEFAULT = 1 << 20  # IREE does not hoist an expression that enlarges a constant by more than this.


def transposed_at_load(subject: Subject) -> Iterator[Advice]:
    program = subject.program
    flows = [data_flow(program, dry_run(program, initializer)) for initializer in program.initializers]
    transposes = [command for flow in flows for command in flow.repacking if _is_transpose(command)]
    if not transposes:
        return
    needs = needs_of(program, subject.run)
    size = bytes_written_by(transposes)
    yield subject.saving_memory(
        "weights-transposed-at-load",
        f"Loading transposes {counted(len(transposes), 'weight')} of {byte_size(size)} and holds both forms: "
        f"it needs {byte_size(needs.load_peak)} for {byte_size(needs.weights)} of weights.",
        "Compile with --iree-opt-level=O2, which folds the transposes into the matmuls.",
        transposes,
        minimum(size, needs.load_peak - needs.weights - needs.state),
    )


def repacked_in_call(subject: Subject) -> Iterator[Advice]:
    commands = [
        command for command in data_flow(subject.program, subject.run).repacking if isinstance(command, Dispatch)
    ]
    widening = [command for command in commands if _growth(command) > _HOISTED_BY_DEFAULT]
    if widening:
        size = byte_size(bytes_written_by(widening))
        flag = f"--iree-opt-const-expr-max-size-increase-threshold={max(map(_widened_bytes, widening))}"
        yield subject.saving_time(
            "dequantization-materialized",
            f"Every call widens {counted(len(widening), 'weight')} to {size} in memory.",
            f"Compile with {flag} to do that once, at load, if the memory is there.",
            widening,
        )
    if others := [command for command in commands if _growth(command) <= _HOISTED_BY_DEFAULT]:
        size = byte_size(bytes_written_by(others))
        yield subject.saving_time(
            "weights-converted-in-call",
            f"Every call computes {size} from weights alone, at {counted(len(others), 'site')}.",
            "Keep the weights in immutable globals, and do not turn --iree-opt-const-expr-hoisting off.",
            others,
        )


def _widened_bytes(command: Command) -> int:
    return typical(cost_of(command).bytes_written) or 0


def _is_transpose(command: Command) -> bool:
    if not isinstance(command, Dispatch) or kind_of(command.export) is not WorkKind.MOVEMENT:
        return False
    cost = cost_of(command)
    return cost.root is not None and cost.root.name in _TRANSPOSING_OPS and cost.bytes_read == cost.bytes_written


def _growth(command: Command) -> int:
    cost = cost_of(command)
    return typical(cost.bytes_written - cost.bytes_read) or 0
