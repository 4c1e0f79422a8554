"""`profile --import`: puts the times that IREE's own profiler recorded on the sites of a module."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import asdict, replace

from dispatchlens.comparing.outlines import sum_if_known
from dispatchlens.errors import UsageError
from dispatchlens.formats.iree_profiles import ExportTimes, read_rows
from dispatchlens.formats.saved_profiles import starts_as_json_object
from dispatchlens.operations.stats import StatsRequest, stats
from dispatchlens.workspace.calls import Call
from dispatchlens.workspace.files import read_file
from dispatchlens.workspace.iree import iree_tools
from dispatchlens.workspace.selections import Selection, selected_offsets
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.statistics.sites import SiteStatistics
from dispatchlens_grammar.values.patterns import symbol_path
from dispatchlens_hal.protocol.common import BackendDescription, Data
from dispatchlens_hal.protocol.profiles import NOISY_SPREAD, CallTiming, Profile, SiteProfile, Status, Timing

_IMPORTED = BackendDescription(name="iree-profile", label="IREE (imported profile)", threads=None)
_HOW_TO_RECORD = "record it with --device_profiling_mode=host-execution on a CPU, or dispatch-events on a GPU"


class ImportProfileRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the times in a bundle of `iree-profile`, or in the JSON lines that it prints."""

    path: Path
    call: Call = Call()
    selection: Selection = Selection()


def import_profile(workspace: Workspace, request: ImportProfileRequest) -> Profile:
    """Returns the recorded times as a profile. Raises `UsageError` if none of them is of this module."""
    source = workspace.source
    selected = selected_offsets(source, request.selection)
    entries = stats(workspace, StatsRequest(call=request.call)).statistics.dispatches
    untimed = [_untimed_site(entry, site.op.start) for site, entry in zip(source.program.sites, entries)]
    sites = _with_times(untimed, read_rows(_rows_of(request.path, workspace)))
    if not any(site.status is Status.OK for site in sites):
        raise UsageError(f"the profile times no dispatch of this file; {_HOW_TO_RECORD}")
    return Profile(
        function=next((entry.entry_point for entry in entries if not entry.at_load), None),
        backend=_IMPORTED,
        data=Data.GIVEN,
        total=CallTiming(reason="an imported profile has no whole calls"),
        dispatches=[site for site in sites if selected is None or site.offset in selected],
    )


def _rows_of(path: Path, workspace: Workspace) -> bytes:
    """Returns the JSON lines in a file. A bundle goes through the user's `iree-profile`."""
    content = read_file(path)
    if starts_as_json_object(content):
        return content
    workspace.require_trust()
    arguments = ("dispatch", "--dispatch_events", "--format=jsonl", str(path.absolute()))
    with workspace.file.placing_errors():
        return iree_tools(workspace.settings).run("iree-profile", *arguments, timeout=workspace.settings.timeout)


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


def _with_times(sites: Sequence[SiteProfile], times: dict[str, ExportTimes]) -> list[SiteProfile]:
    sites_by_export: dict[str, list[SiteProfile]] = defaultdict(list)
    for site in sites:
        sites_by_export[symbol_path(site.symbol)[-1]].append(site)
    timed = {
        site.offset: site
        for export, own_sites in sites_by_export.items()
        if export in times
        for site in _sites_of_export(own_sites, times[export])
    }
    return [timed.get(site.offset, site) for site in sites]


def _sites_of_export(sites: Sequence[SiteProfile], times: ExportTimes) -> list[SiteProfile]:
    """Gives each site of an export its own samples, if the profile has as many commands as there are sites."""
    commands = [samples for _, samples in sorted(times.durations.items())]
    if len(commands) == len(sites):
        return [_timed(site, _timing_of(samples), is_pooled=False) for site, samples in zip(sites, commands)]
    all_samples = [sample for samples in commands for sample in samples]
    pooled = _timing_of(all_samples) if all_samples else times.summary
    return [_timed(site, pooled, is_pooled=len(sites) > 1) for site in sites] if pooled else []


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
