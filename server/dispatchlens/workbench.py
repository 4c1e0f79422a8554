"""Everything that can be asked about one module. The command line, the editor and the Python API all come here."""

from __future__ import annotations

import functools
import mmap
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import msgspec

from dispatchlens import profiles
from dispatchlens.errors import Error, UsageError
from dispatchlens.workspace.inputs import parse_input
from dispatchlens.workspace.settings import Settings, split_scope
from dispatchlens.workspace.sources import Source, iree_tools
from dispatchlens_analyses.host.dry_runs import Inputs, dry_run
from dispatchlens_analyses.model.executables import exports_of
from dispatchlens_analyses.model.globs import matches
from dispatchlens_analyses.records import encode_line
from dispatchlens_analyses.rewrites.benchmarks import BenchmarkSet, plan_benchmarks
from dispatchlens_analyses.statistics.lowering import lowering
from dispatchlens_analyses.statistics.report import statistics
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_path
from dispatchlens_hal.backends.registry import OUR_DEVICE, backends_matching
from dispatchlens_hal.jobs import Json
from dispatchlens_hal.protocol import requests
from dispatchlens_hal.protocol.findings import Check, VerifyResult
from dispatchlens_hal.protocol.jobs import Input, Job, LargeFile, ParameterFile, RunSettings
from dispatchlens_hal.protocol.progress import Activity, ProgressNote
from dispatchlens_hal.protocol.runs import Reproducer, RunResult
from dispatchlens_hal.protocol.traces import TraceResult
from dispatchlens_hal.worker.client import RunCancelledError, RunError, Worker

Selection = frozenset[int] | None  # The offsets of sites. None is all of them.
Progress = Callable[[Json], None]


def plain(result: object) -> Json:
    return {"schema": 1, **msgspec.to_builtins(result, enc_hook=encode_line)}


def _typed_request(operation: str, job: Job, options: Json) -> requests.Request[Any]:
    if operation == "run":
        return requests.RunRequest(job=job, keeps_globals=bool(options.get("keep")))
    if operation == "profile":
        return requests.ProfileRequest(job=job, backend=options.get("backend", OUR_DEVICE.name), tools=options["tools"])
    if operation == "trace":
        return requests.TraceRequest(
            job=job,
            ring_bytes=options.get("buffer_size", requests.DEFAULT_RING_BYTES),
            records_memory=bool(options.get("memory")),
            watched_offset=options.get("watch"),
            wants_capture=bool(options.get("capture")),
            wants_timeline=bool(options.get("timeline")),
        )
    if operation == "sanitize":
        return requests.SanitizeRequest(job=job, checks=frozenset(map(Check, options.get("checks", Check))))
    if operation == "operands":
        return requests.OperandsRequest(job=job, origin=options["origin"])
    return requests.VerifyRequest(
        job=job, tools=options["tools"], rtol=options.get("rtol"), atol=options.get("atol"), origin=options["origin"]
    )


def _untyped_result(result: object) -> Json:
    if isinstance(result, RunResult):
        return msgspec.structs.asdict(result)
    if isinstance(result, Reproducer):
        return {"export": result.export, "data": result.data.value, "files": result.files}
    if isinstance(result, VerifyResult):
        return plain(result.verification) | {"files": result.reproducer.files if result.reproducer else {}}
    if isinstance(result, TraceResult):
        extras = {"capture": result.capture, "timeline": msgspec.to_builtins(result.timeline, enc_hook=encode_line)}
        return plain(result.trace) | {key: value for key, value in extras.items() if value}
    return plain(result)


def _untyped_note(note: ProgressNote) -> Json:
    if isinstance(note, Activity):
        fields = {"doing": note.doing, "done": note.done, "total": note.total}
        place = {"line": int(note.place.line), "offset": note.place.offset} if note.place else {}
        return {key: value for key, value in fields.items() if value is not None} | place
    return {"result": msgspec.to_builtins(note.site, enc_hook=encode_line)}


class Workbench:
    """`inputs` are for the function that the settings choose, and win over the inputs in the settings."""

    def __init__(
        self,
        source: Source,
        settings: Settings,
        worker: Worker,
        inputs: Sequence[Input] | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.source, self.settings, self.worker, self.progress = source, settings, worker, progress
        self.program = source.program
        self._inputs = inputs

    def function(self) -> Op:
        with self.source.placing_errors():
            return self.program.entry_point(self.settings.function)

    def aim_at(self, chosen: frozenset[int]) -> None:
        """Chooses a function that reaches the sites. Any function reaches those that run at load time."""
        program, usual = self.program, self.settings.function or "main"
        sites = (site for site in program.sites if site.op.start in chosen)
        names = [root.symbol for site in sites for root in program.roots_reaching(site.function) if root.symbol]
        if names := names or [each.symbol for each in program.entry_points if each.symbol]:
            self.settings = self.settings._replace(function=usual if usual in names else names[0])

    def inputs(self) -> Sequence[Input] | None:
        if self._inputs is None and self.settings.inputs and self.program.entry_points:
            specs = self.settings.inputs.get(self.function().symbol or "")
            self._inputs = None if specs is None else list(map(parse_input, specs))
        return self._inputs

    def shapes(self) -> Inputs:
        """For every function that has inputs. Those that do not fit are refused."""
        own = {function.symbol for function in self.program.entry_points}
        inputs = {name: list(map(parse_input, specs)) for name, specs in self.settings.inputs.items() if name in own}
        if self._inputs is not None:
            inputs[self.function().symbol or ""] = list(self._inputs)
        shapes = {name: [each.outline for each in given] for name, given in inputs.items()}
        with self.source.placing_errors():
            for name in shapes:
                dry_run(self.program, self.program.entry_point(name), shapes)
        return shapes

    def subjects(self) -> list[tuple[Op, str]]:
        """The sites with their symbols; in a file without any, the exports."""
        exports = (export for executable in self.program.executables for export in exports_of(executable))
        return [(site.op, site.symbol) for site in self.program.sites] or [
            (each.op, each.reference) for each in exports if each.op
        ]

    def select(self, lines: Collection[int] = (), globs: Collection[str] = ()) -> Selection:
        """A line selects the site or the executable that spans it. A glob matches any part of a symbol."""
        if not lines and not globs:
            return None
        subjects, chosen, index = self.subjects(), set[int](), self.source.document.lines

        def holds(op: Op, line: int) -> bool:
            if self.source.original:
                return self.source.line(op) == line
            site = self.program.site_of(op)
            export = site and self.program.export_at(site)
            return any(
                each.line <= line <= index.line_of(each.end) + 1 for each in (op, export.executable if export else op)
            )

        for line in lines:
            found = {op.start for op, _ in subjects if holds(op, line)}
            if not found:
                nearest = sorted({self.source.line(op) for op, _ in subjects}, key=lambda each: abs(each - line))[:3]
                raise UsageError(
                    f"there is no dispatch at line {line}"
                    + (f"; the nearest are at {', '.join(map(str, sorted(nearest)))}" if nearest else "")
                )
            chosen |= found
        for glob in globs:
            found = {
                op.start
                for op, symbol in subjects
                if any(matches(glob, name) for name in (symbol, *symbol_path(symbol)))
            }
            if not found:
                raise UsageError(f"no dispatch matches '{glob}'")
            chosen |= found
        return frozenset(chosen)

    def stats(self) -> Json:
        with self.source.placing_errors():
            report: Json = self.source.with_own_lines(plain(statistics(self.program, self.shapes())))
        return report

    def lower(self) -> Json:
        with self.source.placing_errors():
            report: Json = self.source.with_own_lines(plain(lowering(self.program, self.function(), self.shapes())))
        return report

    def benchmarks(self, selection: Selection = None, target: str = "*", prefers_stream: bool = False) -> BenchmarkSet:
        self.source.refuse_errors()
        sites = [site for site in self.program.sites if selection is None or site.op.start in selection]
        if not sites:
            raise Error(f"{self.source.name} has no dispatch site to benchmark")
        with self.source.placing_errors():
            return plan_benchmarks(
                self.program,
                sites,
                self.shapes(),
                os.path.basename(self.source.name),
                target,
                self.source.line,
                prefers_stream,
            )

    def execute(
        self, operation: str, selection: Selection = None, progress: Progress | None = None, **options: Any
    ) -> Json:
        """Asks the worker. Offsets in the answer are those of the analysed text, and lines are the user's."""
        self.worker.start()
        self.source.refuse_errors()
        settings, text = self.settings, self.source.document.text
        parameters = tuple(
            ParameterFile(scope, os.path.abspath(path)) for scope, path in map(split_scope, settings.parameters)
        )
        run_settings = RunSettings(settings.threads, settings.memory_limit, parameters, options.pop("is_scalar", False))
        options |= {"tools": iree_tools(settings), "origin": os.path.basename(self.source.name)}
        sent = LargeFile(os.path.abspath(self.source.name)) if isinstance(text, mmap.mmap) else text
        inputs, listener = self.inputs(), progress or self.progress
        job = Job(
            text=sent,
            chunk=self.source.chunk,
            function=settings.function,
            inputs=None if inputs is None else tuple(inputs),
            settings=run_settings,
            selection=selection,
        )
        try:
            result = self.worker.request(
                _typed_request(operation, job, options),
                (lambda note: listener(_untyped_note(note))) if listener else None,
                settings.timeout,
            )
            answer: Json = self.source.with_own_lines(_untyped_result(result))
        except RunCancelledError:
            raise
        except RunError as error:
            place: Callable[[int], Any] = self.source.place
            raise Error(
                error.message, None if error.offset is None else place(error.offset), list(map(place, error.related))
            ) from None
        return answer

    def profile(self, selection: Selection = None) -> Json:
        """With several backends, the report is the first one's, and holds the others' times and the headroom."""
        with self.source.placing_errors():
            backends = backends_matching(self.settings.backend)
        reports = [self.execute("profile", selection, backend=backend.name) for backend in backends]
        return profiles.side_by_side(reports)

    def import_profile(self, path: Path) -> Json:
        keys = ("line", "symbol", "flops", "calls", "at_load", "workload")
        statics = self.stats()["dispatches"]
        sites = [
            {key: entry[key] for key in keys}
            | {
                "offset": site.op.start,
                "bytes": None if None in (sizes := (entry["bytes_read"], entry["bytes_written"])) else sum(sizes),
            }
            for site, entry in zip(self.program.sites, statics)
        ]
        with self.source.placing_errors():
            return profiles.import_file(
                path,
                sites,
                next((each["entry_point"] for each in statics if not each["at_load"]), None),
                functools.partial(iree_tools(self.settings).run, timeout=self.settings.timeout),
            )

    def findings(self, operation: str, selection: Selection = None, **options: Any) -> Json:
        """`sanitize` or `verify`."""
        report = self.execute(operation, selection, **options)
        for finding in report["findings"]:
            for entry in (finding, *finding["related"]):
                entry.update(file=self.source.name, column=self.source.place(entry["offset"]).column)
        return report
