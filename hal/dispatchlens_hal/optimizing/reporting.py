"""Describes the outcome of a search."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.targets import stated_targets
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.iree.runners import Machine
from dispatchlens_hal.iree.tools import IreeTimeoutError
from dispatchlens_hal.measure.iree_device import IreeDevice
from dispatchlens_hal.optimizing.finals import Verdict
from dispatchlens_hal.optimizing.processors import target_name, why_not_runnable
from dispatchlens_hal.optimizing.streams import Stream
from dispatchlens_hal.optimizing.trials import Build, Trials
from dispatchlens_hal.protocol.common import Data, StandIn
from dispatchlens_hal.protocol.optimizations import Optimization, OptimizeResult, SiteChoice


def result_of(
    call: Call, device: IreeDevice, trials: Trials, verdict: Verdict, machine: Machine | None, notes: Sequence[str]
) -> OptimizeResult:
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
        runner=machine.command if machine else None,
        speedup=verdict.speedup,
        stock_ns=trials.stock.nanoseconds,
        optimized_ns=winner.nanoseconds,
        rounds=verdict.rounds,
        flags=list(winner.flags),
        packed_bytes=winner.packed_bytes,
        trials=[build.row(is_chosen=build is winner) for build in trials.builds],
        dispatches=winner.sites,
        notes=[*_notes(call.program, trials), *notes],
        checks=winner.checks,
    )
    return OptimizeResult(
        optimization=optimization,
        binary=winner.binary.read_bytes(),
        build_files=winner.files(),
        stream_text=winner.stream_file.read_bytes() if winner.stream_file.exists() else None,
    )


def with_rescues(sites: Sequence[SiteChoice], stock: Stream) -> list[SiteChoice]:
    """Returns the sites, with that as the reason where our kernel takes the place of one that IREE fails on."""
    program = stock.program
    rescued = {
        site.symbol
        for site in program.sites
        if (export := program.export_at(site)) and export.name in stock.uncompilable
    }
    return [
        replace(site, reason="IREE cannot compile its own")
        if site.chosen == "ours" and site.symbol in rescued
        else site
        for site in sites
    ]


def why_no_module(trials: Trials, stream: Stream, machine: Machine | None) -> ProgramError:
    """Returns the error of a search in which no build is right."""
    if trials.bench and (fault := trials.bench.judge.stock_fault):
        return ProgramError(f"stock IREE miscompiles this, and no other build is right: {fault.message}", fault.op)
    program = stream.program
    message = _why_stock_fails(trials.stock)
    if machine:
        message += f"; the module is for {target_name(program)}, and was run behind `{machine.command}`"
    for site in program.sites:
        if (export := program.export_at(site)) and export.name in stream.uncompilable:
            reason = stream.embedder.refusals.get(site.op) if stream.embedder else stream.why_not_embedded
            if reason:
                return ProgramError(f"{message}; ours cannot take the place of its kernel, as {reason}", site.op)
    ours = next((build for build in trials.builds if build.site_count and build.reason), None)
    if ours and ours.reason != trials.stock.reason:
        message += f"; with our kernels, {ours.reason}"
    return ProgramError(message)


def _why_stock_fails(stock: Build) -> str:
    reason = (stock.reason or "").rstrip(".")
    if isinstance(stock.failure, IreeTimeoutError):
        return f"stock IREE is too slow for this budget: {reason}"
    return f"stock IREE fails: {reason}"


def _notes(program: Program, trials: Trials) -> Iterator[str]:
    if trials.stock.status == "failed":
        yield f"there is no speed-up to state, as {_why_stock_fails(trials.stock)}"
    if trials.bench is None:
        yield f"the module was neither verified nor timed: {why_not_runnable(program)}"
    else:
        if not trials.bench.is_timed:
            yield "the runner is an emulator, whose times say nothing of the processor, so nothing was timed or tuned"
        if fault := trials.bench.judge.stock_fault:
            yield f"stock IREE miscompiles this program: {fault.with_line()}"
        yield from trials.bench.judge.notes
    if any(target.is_generic for target in stated_targets(program)):
        yield (
            "the module is for a generic x86-64, whose vectors are a quarter or half as wide as today's; "
            "name the processor with --iree-llvmcpu-target-cpu when you compile it"
        )
