"""Describes the outcome of a search."""

from collections.abc import Iterator

from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.targets import stated_targets
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.measure.iree_device import IreeDevice
from dispatchlens_hal.optimizing.finals import Verdict
from dispatchlens_hal.optimizing.processors import target_name, why_not_runnable
from dispatchlens_hal.optimizing.trials import Trials
from dispatchlens_hal.protocol.common import Data, StandIn
from dispatchlens_hal.protocol.optimizations import Optimization, OptimizeResult


def result_of(call: Call, device: IreeDevice, trials: Trials, verdict: Verdict) -> OptimizeResult:
    """Returns the winner's files, and the report on all trials."""
    winner = verdict.winner
    is_synthetic = any(argument.values is None for argument in call.inputs)
    optimization = Optimization(
        function=call.function.symbol,
        inputs=list(map(str, call.inputs)),
        data=Data.SYNTHETIC if is_synthetic else Data.GIVEN,
        synthetic=[StandIn.INPUTS] if is_synthetic else [],
        target=target_name(call.program),
        device=device.name,
        threads=device.threads,
        speedup=verdict.speedup if verdict.rounds else None,
        stock_ns=trials.stock.nanoseconds,
        optimized_ns=winner.nanoseconds,
        rounds=verdict.rounds,
        flags=list(winner.flags),
        packed_bytes=winner.packed_bytes,
        trials=[build.row(is_chosen=build is winner) for build in trials.builds],
        dispatches=winner.sites,
        notes=list(_notes(call.program, trials)),
        checks=winner.checks,
    )
    return OptimizeResult(
        optimization=optimization,
        binary=winner.binary.read_bytes(),
        build_files=winner.files(),
        stream_text=winner.stream_file.read_bytes() if winner.stream_file.exists() else None,
    )


def _notes(program: Program, trials: Trials) -> Iterator[str]:
    if trials.bench is None:
        yield f"the module was neither verified nor timed: {why_not_runnable(program)}"
    else:
        if fault := trials.bench.judge.stock_fault:
            yield f"stock IREE miscompiles this program: {fault.with_line()}"
        yield from trials.bench.judge.notes
    if any(target.is_generic for target in stated_targets(program)):
        yield (
            "the module is for a generic x86-64, whose vectors are a quarter or half as wide as today's; "
            "name the processor with --iree-llvmcpu-target-cpu when you compile it"
        )
