"""The commands that leave timings on the sites."""

import asyncio
import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path

from msgspec.structs import replace

from dispatchlens.comparing.changes import compare_profiles
from dispatchlens.comparing.conditions import conditions_of, differences_between
from dispatchlens.errors import Error
from dispatchlens.formats.saved_profiles import SavedProfile
from dispatchlens.lsp.commands.answers import Answer
from dispatchlens.lsp.commands.inputs import Prepared, prepare_function, prepare_sites
from dispatchlens.lsp.commands.invocation import Invocation
from dispatchlens.lsp.commands.recording import ResultWriter
from dispatchlens.lsp.diagnostics import check_soon
from dispatchlens.lsp.jobs import Needs
from dispatchlens.lsp.measurements import TIMING, Message, Reach, SiteTime
from dispatchlens.lsp.results import Producer, Results
from dispatchlens.operations.import_profile import ImportProfileRequest, import_profile
from dispatchlens.operations.profile import ProfileRequest, chosen_backends, profile
from dispatchlens.operations.save_profile import saved_form
from dispatchlens.wording.comparisons import changes_since
from dispatchlens.wording.profiles import baseline_timing, call_summary, timing_message
from dispatchlens.workspace.calls import ResolvedCall
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_hal.protocol.common import BackendDescription, Data
from dispatchlens_hal.protocol.jobs import RunSettings
from dispatchlens_hal.protocol.profiles import Profile, SiteProfile, Status

_EARLY_TIMINGS_PAUSE_SECONDS = 0.3  # Those that arrive within this time are published together.


async def time_sites(invocation: Invocation) -> Answer:
    """Times the selected sites. Each gets a first figure as soon as it has been timed."""
    prepared = await prepare_sites(invocation)
    workspace = prepared.workspace
    request = ProfileRequest(call=prepared.call, selection=prepared.selection)
    call = prepared.resolved()

    def operation() -> tuple[Profile, SavedProfile]:
        result = profile(workspace, request)
        return result, saved_form(workspace, result, request.call, request.selection)

    early = prepared.result_writer(invocation, Producer.PROFILE)
    showing = invocation.server.in_background(_show_early_timings(invocation, early))
    try:
        result, saved = await invocation.run("Timing dispatches", operation, Needs.MACHINE, _listener(workspace, early))
    finally:
        showing.cancel()
        early.show_pending()
    await record_profile(invocation, prepared, saved)
    if call.sites is None and result.total.median_ns:
        invocation.server.tell(call_summary(result))
    return Answer(result)


async def import_timings(invocation: Invocation) -> Answer:
    """Shows the times in a file that IREE's profiler wrote, by default the newest beside the document."""
    prepared = await prepare_function(invocation)
    workspace = prepared.workspace
    path = Path(invocation.arguments.path or _newest_profile_in(invocation.document.folder))
    request = ImportProfileRequest(call=prepared.call, path=path)
    result = await invocation.run("Importing the profile", lambda: import_profile(workspace, request))
    writer = prepared.result_writer(invocation, Producer.PROFILE)
    for site in _sites_to_show(result, expected_offsets=()):
        writer.add(site.offset, _final_messages(site, result))
    await writer.commit()
    return Answer(result)


async def pin_baseline(invocation: Invocation) -> Answer:
    """Makes the latest timings those that later ones are compared with."""
    invocation.require_open_document()
    results = invocation.document.results
    if results.last_profile is None:
        raise Error("there are no timings to pin; run a dispatch or a function first")
    invocation.document.results = dataclasses.replace(results, baseline=results.last_profile)
    invocation.server.tell("Later timings of this file are compared with these.")
    return Answer()


async def record_profile(invocation: Invocation, prepared: Prepared, latest: SavedProfile) -> None:
    """Leaves a profile's timings on their sites, and keeps the profile to compare the next one with."""
    document = invocation.document
    earlier = document.results
    writer = prepared.result_writer(invocation, Producer.PROFILE)

    def add_timings() -> None:
        changes = _changes_since_earlier(earlier, latest)
        for site in _sites_to_show(latest, _expected_offsets(prepared.resolved())):
            writer.add(site.offset, _final_messages(site, latest, changes.get(site.offset)))

    await invocation.compute(add_timings)
    await writer.commit()
    last_profile = _merged(document.results.last_profile, latest)
    document.results = dataclasses.replace(document.results, last_profile=last_profile)


def _newest_profile_in(folder: Path | None) -> Path:
    profiles = list(folder.glob("*.ireeprof")) if folder else []
    if not profiles:
        raise Error("there is no .ireeprof file beside this one")
    return max(profiles, key=lambda path: path.stat().st_mtime)


def _listener(workspace: Workspace, writer: ResultWriter) -> Callable[[SiteProfile], None] | None:
    """Returns the listener for each site's time alone, which only our own device reports during the run."""
    backend, *others = chosen_backends(workspace)
    if others or not backend.is_our_device:
        return None
    threads = RunSettings(threads=workspace.settings.threads).thread_count
    description = BackendDescription(name=backend.name, label=backend.label, threads=threads)

    def add_timing(site: SiteProfile) -> None:
        text = timing_message(site, description, site.data or Data.SYNTHETIC)
        writer.add(site.offset, {Reach.SITE: _message(site, text)})
        writer.take_digests()

    return add_timing


async def _show_early_timings(invocation: Invocation, writer: ResultWriter) -> None:
    while True:
        await asyncio.sleep(_EARLY_TIMINGS_PAUSE_SECONDS)
        if writer.has_pending and not invocation.document.is_being_checked:
            writer.show_pending()
            check_soon(invocation.server, invocation.document, pause=0)


def _expected_offsets(call: ResolvedCall) -> Collection[int]:
    """Returns the sites that get a message even if they were skipped: those selected, or in the called function."""
    program = call.source.program
    if call.sites is not None:
        return call.sites
    if not program.sites:
        return ()
    reached_functions = set(program.reachable(call.function()))
    return {site.op.start for site in program.sites if site.function in reached_functions}


def _sites_to_show(result: Profile, expected_offsets: Collection[int]) -> list[SiteProfile]:
    """Returns a profile's sites without the skipped ones of other functions, which keep the timings that they have."""
    if len(result.dispatches) == 1:
        return result.dispatches
    return [site for site in result.dispatches if site.status is not Status.SKIPPED or site.offset in expected_offsets]


def _final_messages(site: SiteProfile, result: Profile, change: str | None = None) -> dict[Reach, Message]:
    """Returns a site's full message, and one without its in-call figures, which outlasts edits elsewhere."""
    alone = replace(site, in_call_ns=None, share=None, cold_weights=None)
    return {
        Reach.PROGRAM: _message(site, timing_message(site, result.backend, result.data, result.function, change)),
        Reach.SITE: _message(alone, timing_message(alone, result.backend, result.data)),
    }


def _message(site: SiteProfile, text: str) -> Message:
    baseline = baseline_timing(site)
    baseline_commands = baseline.commands if baseline else None
    return Message(
        code=TIMING,
        text=text,
        severity="warning" if site.status is Status.FAILED else "information",
        time=SiteTime(
            median_ns=site.median_ns,
            mean_ns=site.mean_ns or None,
            calls=site.calls,
            in_call_ns=site.in_call_ns,
            baseline_ns=baseline.median_ns if baseline else None,
        ),
        shell_commands=site.commands or baseline_commands or (),
    )


def _changes_since_earlier(results: Results, latest: SavedProfile) -> dict[int, str | None]:
    """Returns how each site's time compares with the baseline or the last run, if that ran the same way."""
    earlier = results.baseline or results.last_profile
    if earlier is None or differences_between(earlier, latest):
        return {}
    since = "the baseline" if results.baseline else "the last run"
    comparison = compare_profiles(earlier, earlier.program, latest, latest.program)
    first = latest.backend.name
    return {site.after.offset: changes_since(site.backends, first, since) for site in comparison.sites if site.after}


def _ran_alike(first: Profile, second: Profile) -> bool:
    return first.backend == second.backend and conditions_of(first) == conditions_of(second)


def _merged(last: SavedProfile | None, latest: SavedProfile) -> SavedProfile:
    """Returns the timed sites of the latest profile, plus the last one's if program and conditions are the same."""
    sites = latest.dispatches
    if last and _ran_alike(last, latest) and last.program == latest.program:
        sites = [*last.dispatches, *sites]
    timed_by_offset = {site.offset: site for site in sites if site.status is Status.OK}
    return replace(latest, dispatches=list(timed_by_offset.values()))
