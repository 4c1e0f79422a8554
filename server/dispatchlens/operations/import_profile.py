"""`profile --import`: puts the times that IREE's own profiler recorded on the sites of a module."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from dispatchlens.comparing.model_terms import in_model_terms
from dispatchlens.comparing.totals import sum_if_known
from dispatchlens.errors import Error, UsageError
from dispatchlens.formats.saved_profiles import starts_as_json_object
from dispatchlens.operations.stats import StatsRequest, stats
from dispatchlens.workspace.calls import CallSpec, ResolvedCall, resolve
from dispatchlens.workspace.iree import run_tool
from dispatchlens.workspace.selections import Selection, selected_offsets
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.statistics.groups import Grouping
from dispatchlens_analyses.statistics.sites import SiteStatistics
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_path
from dispatchlens_hal.iree.profiles import Execution, ExportTimes, read_rows
from dispatchlens_hal.protocol.common import BackendDescription, Data
from dispatchlens_hal.protocol.profiles import NOISY_SPREAD, CallTiming, Profile, SiteProfile, Status, Timing

_IMPORTED = BackendDescription(name="iree-profile", label="IREE (imported profile)", threads=None)
_HOW_TO_RECORD = "record it with --device_profiling_mode=host-execution on a CPU, or dispatch-events on a GPU"


class ImportProfileRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the times in a bundle of `iree-profile`, or in the JSON lines that it prints."""

    path: Path
    call: CallSpec = CallSpec()
    selection: Selection = Selection()
    by: Grouping | None = None


def import_profile(workspace: Workspace, request: ImportProfileRequest) -> Profile:
    """Returns the recorded times as a profile. Raises `UsageError` if none of them is of this module."""
    source = workspace.source
    selected = selected_offsets(source, request.selection)
    entries = stats(workspace, StatsRequest(call=request.call)).statistics.dispatches
    untimed = [_untimed_site(entry, site.op.start) for site, entry in zip(source.program.sites, entries)]
    call = resolve(source, workspace.settings, request.call)
    sites = _with_times(untimed, _reach_order(call), _times_in(request.path, workspace))
    if not any(site.status is Status.OK for site in sites):
        raise UsageError(f"the profile times no dispatch of this file; {_HOW_TO_RECORD}")
    imported = Profile(
        function=call.function_name or next((entry.entry_point for entry in entries if not entry.at_load), None),
        backend=_IMPORTED,
        data=Data.GIVEN,
        total=CallTiming(reason="an imported profile has no whole calls"),
        dispatches=[site for site in sites if selected is None or site.offset in selected],
    )
    return in_model_terms(imported, call, request.by)


def _times_in(path: Path, workspace: Workspace) -> dict[str, ExportTimes]:
    try:
        return read_rows(_rows_of(path, workspace))
    except InputError as error:
        raise UsageError(error.message) from None


def _rows_of(path: Path, workspace: Workspace) -> bytes:
    """Returns the JSON lines in a file. A bundle goes through the user's `iree-profile`."""
    content = workspace.files.read(path)
    if starts_as_json_object(content):
        return content
    arguments = ("dispatch", "--dispatch_events", "--format=jsonl", str(path.absolute()))
    with workspace.file.placing_errors():
        return run_tool(workspace.access, workspace.settings, "iree-profile", *arguments)


def _untimed_site(entry: SiteStatistics, offset: int) -> SiteProfile:
    return SiteProfile(
        line=entry.line,
        offset=offset,
        symbol=entry.symbol,
        status=Status.SKIPPED,
        reason="the profile has no dispatch of it",
        at_load=entry.at_load,
        workload=entry.workload,
        calls=entry.calls,
        flops=entry.flops,
        bytes=sum_if_known([entry.bytes_read, entry.bytes_written]),
    )


class _ReachOrder(NamedTuple):
    """The offset of the site of each dispatch, in the order in which they run."""

    at_load: list[int]
    in_call: list[int]


def _reach_order(call: ResolvedCall) -> _ReachOrder:
    """If nothing says which function was recorded, each is taken to have been called once."""
    program = call.source.program
    try:
        functions = [call.function()]
    except Error:
        functions = program.own_entry_points
    shapes = call.input_shapes()

    def offsets(roots: Sequence[Op]) -> list[int]:
        commands = (command for root in roots for command in dry_run(program, root, shapes).commands)
        return [command.op.start for command in commands if isinstance(command, Dispatch)]

    return _ReachOrder(offsets(program.initializers), offsets(functions))


def _with_times(sites: Sequence[SiteProfile], order: _ReachOrder, times: dict[str, ExportTimes]) -> list[SiteProfile]:
    sites_by_export: dict[str, dict[int, SiteProfile]] = defaultdict(dict)
    for site in sites:
        sites_by_export[symbol_path(site.symbol)[-1]][site.offset] = site
    timed = {
        site.offset: site
        for export, own_sites in sites_by_export.items()
        if export in times
        for site in _sites_of_export(own_sites, order, times[export])
    }
    return [timed.get(site.offset, site) for site in sites]


def _sites_of_export(sites: dict[int, SiteProfile], order: _ReachOrder, times: ExportTimes) -> list[SiteProfile]:
    """Gives each site of an export its own samples, if the executions make up whole calls."""
    own_order = _ReachOrder(*([offset for offset in offsets if offset in sites] for offsets in order))
    if samples := _samples_by_site(own_order, times.executions):
        return [_timed(sites[offset], _timing_of(own), is_pooled=False) for offset, own in samples.items()]
    reached = [sites[offset] for offset in {*own_order.at_load, *own_order.in_call}] or list(sites.values())
    durations = [execution.duration_ns for execution in times.executions]
    pooled = _timing_of(durations) if durations else times.summary and Timing(**times.summary._asdict())
    return [_timed(site, pooled, is_pooled=len(reached) > 1) for site in reached] if pooled else []


def _samples_by_site(order: _ReachOrder, executions: Sequence[Execution]) -> dict[int, list[float]]:
    """Deals the executions out to the sites, call by call. Recording may have begun before or after loading."""
    for at_load in (order.at_load, []):
        call_count, left_over = divmod(len(executions) - len(at_load), len(order.in_call) or len(executions) + 1)
        if call_count >= 0 and not left_over:
            break
    else:
        return {}
    remaining = iter(sorted(executions, key=lambda execution: execution.start))
    samples: dict[int, list[float]] = defaultdict(list)
    for offsets in (at_load, *[order.in_call] * call_count):
        for offset, execution in zip(offsets, _in_recorded_order(list(itertools.islice(remaining, len(offsets))))):
            samples[offset].append(execution.duration_ns)
    return samples


def _in_recorded_order(executions: Sequence[Execution]) -> list[Execution]:
    """Undoes the order in which concurrent commands of one command buffer happened to start."""
    positions = {(execution.command_buffer, execution.command) for execution in executions}
    if len(positions) < len(executions):
        return list(executions)  # A command buffer ran several times.
    runs = itertools.groupby(executions, lambda execution: execution.command_buffer)
    return [execution for _, run in runs for execution in sorted(run, key=lambda execution: execution.command)]


def _timed(site: SiteProfile, timing: Timing, is_pooled: bool) -> SiteProfile:
    return replace(site, **asdict(timing), status=Status.OK, reason=None, pooled=is_pooled)


def _timing_of(samples: Sequence[float]) -> Timing:
    median = statistics.median(samples)
    spread = None
    if len(samples) > 1 and median:
        lower_quartile, _, upper_quartile = statistics.quantiles(samples, method="inclusive")
        spread = (upper_quartile - lower_quartile) / median
    is_noisy = spread is None or spread > NOISY_SPREAD
    return Timing(min_ns=min(samples), median_ns=median, samples=len(samples), spread=spread, noisy=is_noisy)
