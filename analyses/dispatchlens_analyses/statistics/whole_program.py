"""All statistics of a program, as one value."""

import msgspec

from dispatchlens_analyses.host.dry_runs import DryRun, Inputs, dry_run
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.statistics.aggregate import StreamAggregate, stream_aggregate
from dispatchlens_analyses.statistics.counts import count_program
from dispatchlens_analyses.statistics.exports import ExportStatistics, export_statistics
from dispatchlens_analyses.statistics.functions import FunctionStatistics, function_statistics
from dispatchlens_analyses.statistics.globals import GlobalStatistics, global_statistics
from dispatchlens_analyses.statistics.gpu_targets import gpu_targets
from dispatchlens_analyses.statistics.sites import SiteStatistics, site_statistics
from dispatchlens_analyses.statistics.submissions import SubmissionStatistics, submission_statistics
from dispatchlens_analyses.statistics.synchronization import Synchronization, synchronization
from dispatchlens_grammar.tree import Op


class Statistics(msgspec.Struct, frozen=True, kw_only=True):
    """What can be said about a program without running it."""

    phase: str
    """The phase of IREE's compiler that the program is in, such as `flow` or `stream`."""
    gpu_targets: list[str]
    """The GPUs that the program is compiled for, such as `gfx942 (rocm)`."""
    stream_aggregate: StreamAggregate = msgspec.field(name="stream-aggregate")
    """The counts that IREE's own statistics give, under its keys."""
    transient_size_is_minimum: bool
    """Whether `transient-memory-size` leaves out an allocation of dynamic size."""
    collectives: int
    """How many collective ops the program has."""
    functions: list[FunctionStatistics]
    """Each function that has a body."""
    dispatches: list[SiteStatistics]
    """Each dispatch site."""
    globals: list[GlobalStatistics]
    """Each global that holds device data."""
    synchronization: Synchronization
    """Where the host waits for the device or reads from it."""
    submissions: list[SubmissionStatistics]
    """Each batch of commands that the host hands to the device."""
    exports: list[ExportStatistics]
    """Each entry point of each executable."""


def statistics(program: Program, inputs: Inputs | None = None, only: Op | None = None) -> Statistics:
    """Returns the statistics of a program, or those of `only` one function and of loading the module.

    Without `inputs`, a figure that depends on a dynamic size is a formula.
    """
    counts = count_program(program)
    reached = _functions_reached(program, only)
    functions = [function for function in program.functions if function.regions and function in reached]
    runs = {function: _run_for(program, function, inputs) for function in functions}
    # The events of a function that another one calls are already among those of its caller.
    root_runs = [run for function, run in runs.items() if function is only or program.is_root(function)]
    sites = {site: site_statistics(program, site, inputs) for site in sites_described(program, only)}
    site_positions = {site.op: position for position, site in enumerate(sites)}
    return Statistics(
        phase=program.phase,
        gpu_targets=gpu_targets(program),
        stream_aggregate=stream_aggregate(counts),
        transient_size_is_minimum=counts.is_transient_minimum,
        collectives=counts.ops["collective"],
        functions=[function_statistics(program, function, run, site_positions) for function, run in runs.items()],
        dispatches=list(sites.values()),
        globals=global_statistics(program),
        synchronization=synchronization(root_runs),
        submissions=[entry for run in root_runs for entry in submission_statistics(run, site_positions)],
        exports=export_statistics(program, sites),
    )


def sites_described(program: Program, only: Op | None) -> list[Site]:
    """Returns the sites that `statistics` has an entry for."""
    reached = _functions_reached(program, only)
    return [site for site in program.sites if site.function in reached]


def _functions_reached(program: Program, only: Op | None) -> set[Op]:
    roots = [*program.initializers, only] if only else program.functions
    return {function for root in roots for function in program.reachable(root)}


def _run_for(program: Program, function: Op, inputs: Inputs | None) -> DryRun:
    """Returns the call of a function. An `$async` companion does what its wrapper does, and so shares that call."""
    has_own_inputs = function.symbol in (inputs or ())
    return dry_run(program, function if has_own_inputs else program.wrapper_of(function), inputs)
