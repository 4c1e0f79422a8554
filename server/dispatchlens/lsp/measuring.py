"""The commands that run the program and leave results on its lines."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from lsprotocol import types

from dispatchlens import diffing, phrases, profiles
from dispatchlens.errors import Error
from dispatchlens.lsp.diagnostics import check_soon
from dispatchlens.lsp.documents import Json
from dispatchlens.lsp.requests import Request
from dispatchlens.lsp.results import OUTPUTS, Pending
from dispatchlens.lsp.server import server
from dispatchlens.workbench import Selection, Workbench
from dispatchlens_analyses.model.backends import BACKENDS
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.jobs import RunSettings

_FAULTS = ("first-nan", "first-inf", "out-of-bounds", "uninitialized-read", "race", "division-by-zero", "run-failed")


@contextlib.contextmanager
def _pending(request: Request, bench: Workbench, chosen: Selection, others: Sequence[Op] = ()) -> Iterator[Pending]:
    ops = [op for op, _ in bench.subjects() if chosen is None or op.start in chosen]
    pending = Pending(request.document, bench.source, [*ops, *others])
    try:
        yield pending
    finally:
        pending.close()


def _kernel_ops(bench: Workbench) -> list[Op]:
    return [op for executable in bench.program.executables for op in executable.walk() if op.results]


def _in_reach(bench: Workbench, chosen: Selection) -> set[int]:
    reached = set(bench.program.reachable(bench.function())) if bench.program.sites else set()
    return {site.op.start for site in bench.program.sites if site.function in reached or chosen is not None}


def _show_timings(request: Request, pending: Pending, report: Json, saved: Json | None) -> None:
    """A timing is compared with that of the same site in the pinned or the last run, if that ran the same way."""
    reports = request.document.reports
    earlier, changes = reports.get("baseline") or reports.get("last"), dict[int, str | None]()
    if earlier and saved and earlier["backend"] == saved["backend"]:
        since = "the baseline" if "baseline" in reports else "the last run"
        changes = {
            each["after"]["offset"]: phrases.change(each["time"], since)
            for each in diffing.compare(earlier, saved)["sites"]
            if each["time"]
        }
    for entry in report["dispatches"]:
        # Sites of other functions are not this run's business.
        if entry["status"] != "skipped" or len(report["dispatches"]) == 1 or entry["offset"] in pending.in_reach:
            pending.add(
                entry,
                "timing",
                phrases.timing_message(entry, report, changes.get(entry["offset"])),
                "warning" if entry["status"] == "failed" else "information",
            )
    if saved:
        # What this run did not time keeps its earlier figure, as long as the program is the same.
        last = reports.get("last")
        is_same = last and (last["backend"], last["program"]) == (saved["backend"], saved["program"])
        timed = {
            entry["offset"]: entry
            for entry in (*(last["dispatches"] if last and is_same else ()), *saved["dispatches"])
            if entry["status"] == "ok"
        }
        reports["last"] = saved | {"dispatches": list(timed.values())}


async def profile(request: Request) -> Json:
    bench = await request.workbench(needs_sizes=True)
    chosen, name = request.selected(bench), bench.settings.backend
    with _pending(request, bench, chosen) as pending:
        backend = (
            {"name": name, "label": BACKENDS[name].label, "threads": RunSettings(bench.settings.threads).thread_count}
            if name == "numba"
            else None
        )
        pending.in_reach = _in_reach(bench, chosen)

        def show_early(entry: Json) -> None:
            if backend:
                pending.add(entry, "timing", phrases.timing_message(entry, {"backend": backend, "data": entry["data"]}))
                if not request.document.checking or request.document.checking.done():
                    check_soon(request.document, 0.3)

        def work() -> tuple[Json, Json]:
            report = bench.profile(chosen)
            return report, profiles.saved_form(report, diffing.outline(bench))

        report, saved = await request.run("Timing dispatches", work, show_early)
        _show_timings(request, pending, report, saved)
    if chosen is None and report["total"]["median_ns"]:
        server.tell(
            f"@{report['function']}: {phrases.time_with_spread(report['total'])} a call ({phrases.conditions(report)})"
        )
    return report


async def import_profile(request: Request) -> Json:
    bench, here = await request.workbench(), request.document.path
    beside = sorted(here.parent.glob("*.ireeprof"), key=lambda each: each.stat().st_mtime) if here else []
    if "path" not in request.arguments and not beside:
        raise Error("there is no .ireeprof file beside this one")
    request.require_trust()
    with _pending(request, bench, None) as pending:
        report = await request.in_thread(
            lambda: bench.import_profile(Path(request.arguments.get("path") or beside[-1]))
        )
        _show_timings(request, pending, report, None)
    return report


async def trace(request: Request) -> Json:
    bench = await request.workbench(needs_sizes=True)
    chosen, options = (
        request.selected(bench),
        {"memory": request.arguments.get("memory"), "buffer_size": bench.settings.buffer_size},
    )
    with _pending(request, bench, chosen) as pending:
        report = await request.run("Tracing", lambda: bench.execute("trace", chosen, None, **options))
        for site in report["sites"]:
            pending.add(site, "instrumentation", phrases.trace_message(site, report))
    return report


async def watch(request: Request) -> Json:
    bench = await request.workbench(needs_sizes=True)
    start, end = request.span or (0, -1)
    op = next((each for each in _kernel_ops(bench) if start <= each.start <= end), None)
    if op is None:
        raise Error("no value of a kernel is defined on this line")
    chosen = request.selected(bench)
    with _pending(request, bench, frozenset(), [op]) as pending:
        report = await request.run("Watching a value", lambda: bench.execute("trace", chosen, watch=op.start))
        pending.add(report["watched"], "instrumentation", phrases.watch_message(report["watched"], report))
    return report


def _show_findings(pending: Pending, report: Json, codes: Sequence[str]) -> None:
    pending.clear(codes)
    for finding in report["findings"]:
        related = [(each["offset"], each["message"]) for each in finding["related"]]
        passers = (
            f"; {counted(len(finding['passed_on']), 'later dispatch')} pass it on" if finding.get("passed_on") else ""
        )
        pending.add(
            finding,
            finding["code"],
            f"{finding['message']}{passers} ({report['data']} data)",
            finding["severity"],
            related,
        )


async def sanitize(request: Request) -> Json:
    bench = await request.workbench(needs_sizes=True)
    chosen = request.selected(bench)
    with _pending(request, bench, None, _kernel_ops(bench)) as pending:
        report = await request.run("Sanitizing", lambda: bench.findings("sanitize", chosen))
        _show_findings(pending, report, _FAULTS)
        for site in report["sites"]:
            pending.add(site, OUTPUTS, f"{report['data']} data")
    found = "; ".join(f"{each['code']} at line {each['line']}" for each in report["findings"][:4]) or "no findings"
    server.tell(
        f"Sanitized {counted(len(report['sites']), 'dispatch')} on {report['data']} data: {found}.",
        types.MessageType.Warning if report["findings"] else types.MessageType.Info,
    )
    return report


async def verify(request: Request) -> Json:
    bench = await request.workbench(needs_sizes=True)
    chosen = request.selected(bench)
    with _pending(request, bench, chosen) as pending:
        report = await request.run("Verifying against IREE", lambda: bench.findings("verify", chosen))
        _show_findings(pending, report, ("mismatch", "iree-failed"))
    del report["files"]
    found = "".join(f"; {each['code']} at line {each['line']}" for each in report["findings"])
    server.tell(
        f"IREE agrees on {counted(len(report['agreed']), 'dispatch')}, with {report['data']} data{found}; "
        f"{len(report['skipped'])} not compared."
    )
    return report


async def report(request: Request) -> Json:
    from dispatchlens.report.gathering import gather
    from dispatchlens.report.page import render

    runs = server.trust is not False
    bench, baseline = await request.workbench(needs_sizes=runs), request.document.reports.get("baseline")

    def page() -> tuple[bytes, Json | None, Json | None]:
        contents = gather(bench, runs, baseline)
        saved = contents.profile and profiles.saved_form(contents.profile, diffing.outline(bench))
        return render(contents).encode(), contents.profile, saved

    with _pending(request, bench, None) as pending:
        content, timed, saved = await (request.run("Making the report", page) if runs else request.in_thread(page))
        if timed:
            pending.in_reach = _in_reach(bench, None)
            _show_timings(request, pending, timed, saved)
    return request.write({"report.html": content}, shows=not server.has_extension)
