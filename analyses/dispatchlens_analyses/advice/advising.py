"""Gathers the advice on a call."""

from collections.abc import Iterator, Sequence

from dispatchlens_analyses.advice.evidence import Advice, lines_of
from dispatchlens_analyses.advice.weights import transposed_at_load
from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.targets import StatedTarget, stated_targets


def advise(program: Program, run: DryRun, compile_flags: Sequence[str]) -> list[Advice]:
    """Returns the advice on time, and then that on memory. `compile_flags` are those that the user is known to give."""
    targets = stated_targets(program)
    if not targets or not all(target.is_x86_cpu for target in targets):
        return []  # Nothing has been measured for other targets.
    return [*_generic_target(targets), *transposed_at_load(program, run, compile_flags)]


def _generic_target(targets: Sequence[StatedTarget]) -> Iterator[Advice]:
    if all(target.is_generic for target in targets):
        yield Advice(
            code="generic-cpu",
            evidence="The module is compiled for a generic x86-64, so IREE uses neither AVX nor FMA.",
            remedy="Compile with --iree-llvmcpu-target-cpu=host, or name the processor that it is to run on.",
            lines=lines_of(target.op for target in targets),
        )
