"""Advice on weights that are transposed when the module is loaded, so that it holds both forms."""

import re
from collections.abc import Iterator, Sequence

from dispatchlens_analyses.advice.evidence import Advice, lines_of
from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.effects.data_flow import data_flow
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.host.dry_runs import DryRun, dry_run
from dispatchlens_analyses.model.kinds import WorkKind, kind_of
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.memory_needs import needs_of
from dispatchlens_analyses.symbolic.nodes import minimum, total
from dispatchlens_analyses.symbolic.sizes import number_or_none, typical
from dispatchlens_analyses.units import byte_size, counted

# --iree-opt-level=O2 folds them too, but it also strips the assertions that check the inputs.
_FOLDING_FLAG = "--iree-opt-aggressively-propagate-transposes"
_FOLDS_ALREADY = re.compile(rf"{_FOLDING_FLAG}(=true|=1)?|--iree-(global-optimization-)?opt-level=O[23]")
_TRANSPOSING_OPS = ("linalg.generic", "linalg.transpose")
_LEAST_SHARE = 0.01


def transposed_at_load(program: Program, run: DryRun, compile_flags: Sequence[str]) -> Iterator[Advice]:
    if any(map(_FOLDS_ALREADY.fullmatch, compile_flags)):
        return
    transposes = _foldable_transposes(program, run)
    if not transposes:
        return
    needs = needs_of(program, run)
    size = total(cost_of(command).bytes_written for command in transposes)
    saved = minimum(size, needs.load_peak - needs.weights - needs.state)
    share = (typical(saved) or 0) / max(typical(needs.call) or 0, typical(needs.load_peak) or 0, 1)
    if share >= _LEAST_SHARE:
        yield Advice(
            code="weights-transposed-at-load",
            evidence=f"Loading transposes {counted(len(transposes), 'weight')} of {byte_size(size)} and holds both "
            f"forms: it needs {byte_size(needs.load_peak)} for {byte_size(needs.weights)} of weights.",
            remedy=f"To save memory, compile with {_FOLDING_FLAG}, which folds the transposes into the matmuls. "
            "A call may get a little slower.",
            lines=lines_of(command.op for command in transposes),
            share=round(min(share, 1), 4),
            saves_bytes=number_or_none(saved),
        )


def _foldable_transposes(program: Program, run: DryRun) -> list[Command]:
    """Returns the transposes at load of the weights that plain batch matmuls read. The flag leaves none of those."""
    weights = data_flow(program, run).parameters
    multiplied = {keys[0] for command, keys in weights.items() if keys and _is_plain_batch_matmul(command)}
    flows = (data_flow(program, dry_run(program, initializer)) for initializer in program.initializers)
    return [
        command
        for flow in flows
        for command in flow.repacking
        if _is_transpose(command) and not multiplied.isdisjoint(flow.parameters[command])
    ]


def _is_plain_batch_matmul(command: Command) -> bool:
    root = cost_of(command).root if isinstance(command, Dispatch) else None
    return root is not None and root.name == "linalg.batch_matmul" and "indexing_maps" not in root.own_text()


def _is_transpose(command: Command) -> bool:
    if not isinstance(command, Dispatch) or kind_of(command.export) is not WorkKind.MOVEMENT:
        return False
    cost = cost_of(command)
    return cost.root is not None and cost.root.name in _TRANSPOSING_OPS and cost.bytes_read == cost.bytes_written
