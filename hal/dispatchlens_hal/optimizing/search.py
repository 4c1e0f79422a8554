"""Spends a budget on builds of one module, in the order of their likely gain, and picks the one to deliver."""

import gc
import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.model.program import program_of
from dispatchlens_analyses.model.targets import stated_targets
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_analyses.rewrites.devices import compile_flags
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.values.constants import ParameterName
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.parameters import Parameters
from dispatchlens_hal.device.weight_checks import why_weights_are_missing
from dispatchlens_hal.iree.tools import IreeError
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.iree_device import choose_device
from dispatchlens_hal.optimizing.budgets import Budget
from dispatchlens_hal.optimizing.candidates import FLAG_SETS, STOCK, TUNINGS, FlagSet, flag_name
from dispatchlens_hal.optimizing.choosing import KernelTimes
from dispatchlens_hal.optimizing.contenders import finalists, ranked, worth_keeping
from dispatchlens_hal.optimizing.culprits import first_faulty
from dispatchlens_hal.optimizing.embedding import Choice, Embedder, Unit
from dispatchlens_hal.optimizing.finals import Verdict, run_finals
from dispatchlens_hal.optimizing.judging import Judge
from dispatchlens_hal.optimizing.memory_limits import check_memory
from dispatchlens_hal.optimizing.outputs import outputs_of
from dispatchlens_hal.optimizing.processors import embedding_target, why_not_runnable
from dispatchlens_hal.optimizing.reporting import result_of
from dispatchlens_hal.optimizing.running import ModuleRunner
from dispatchlens_hal.optimizing.streams import Stream
from dispatchlens_hal.optimizing.synthetic_weights import (
    MissingWeight,
    labelled_synthetic,
    missing_weights,
    with_synthetic_weights,
)
from dispatchlens_hal.optimizing.trials import Bench, Build, Trials
from dispatchlens_hal.protocol.optimizations import OptimizeResult
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import InputProgram, OptimizeRequest

# The shares of the budget by which each part of the search is to end. The rest is for the finals.
_FLAGS_END = 0.6
_PLANS_END = 0.85
_HUNG_AFTER = 4  # Times as long as the stock trial took.
_LEAST_TIME_LIMIT = 20.0
_MOST_CULPRITS = 3


def optimize(context: RunContext, request: OptimizeRequest) -> OptimizeResult:
    """Returns the fastest module that is right. Raises `ProgramError` if there is none, or if stock IREE fails."""
    request.tools.find("iree-compile")
    with tempfile.TemporaryDirectory(prefix="dispatchlens-") as folder:
        weights = _weights_to_make_up(context, request)
        job = with_synthetic_weights(request.job, weights, Path(folder))
        result = _Search(context, msgspec.structs.replace(request, job=job), Path(folder)).run()
    if not weights:
        return result
    return msgspec.structs.replace(result, optimization=labelled_synthetic(result.optimization, list(weights), job))


def _weights_to_make_up(context: RunContext, request: OptimizeRequest) -> dict[ParameterName, MissingWeight]:
    """Returns the missing parameters, unless nothing will run, or the request rests on their real values."""
    has_weights_for_iree = any(flag.startswith("--parameters") for flag in request.tools.run_flags)
    if request.expected or has_weights_for_iree or why_not_runnable(context.program):
        return {}
    return missing_weights(Call(context.program, request.job), Parameters(request.job.settings.parameters))


class _Search:
    def __init__(self, context: RunContext, request: OptimizeRequest, folder: Path) -> None:
        self._request = request
        self._folder = folder
        self._budget = Budget(request.budget, context.progress)
        self._context = replace(context, progress=self._budget.report)
        self._call = Call(context.program, request.job)
        self._settings = request.job.settings
        self._device = choose_device(context.program, request.tools, self._settings.thread_count)
        self._trials = Trials(request.tools, folder, self._budget.report)
        self._stock_stream = Stream(STOCK, context.program)
        self._streams = [self._stock_stream]  # Those that are still in memory.

    def run(self) -> OptimizeResult:
        why_unverified = why_not_runnable(self._context.program)
        self._check_request(why_unverified)
        if self._attempt(STOCK.name, self._stock_stream, {}).status == "failed":
            raise ProgramError(f"there is nothing to compare with, as stock IREE fails: {self._trials.stock.reason}")
        if why_unverified:
            ours = self._embed_all(self._stock_stream)
            return self._result(Verdict(ours if ours and ours.status == "unverified" else self._trials.stock, 0, 0))

        bench = self._trials.bench = self._bench()
        self._embed_all(self._stock_stream)
        if self._request.input_program:
            self._search_flags(self._request.input_program)
        self._search_plans()
        return self._result(self._verdict(bench))

    def _check_request(self, why_unverified: str | None) -> None:
        function = self._call.function
        if why_unverified:
            if self._request.embedding != "all":
                raise InputError(
                    f"the module cannot be verified here: {why_unverified}", remedy=Remedy(Setting.EMBEDDING)
                )
            return
        if not outputs_of([self._call]):
            raise InputError(f"@{function.symbol} returns nothing to compare", function)
        result_count = len(function.view.signature.results)
        if len(self._request.expected) not in (0, result_count):
            raise InputError(f"@{function.symbol} has {result_count} results, and each needs an expectation", function)
        if missing := why_weights_are_missing(self._call, self._settings):
            raise InputError(
                f"the trials cannot be verified without the real weights, and {missing.message}", remedy=missing.remedy
            )
        check_memory(self._call, self._settings)

    def _bench(self) -> Bench:
        """Learns the right outputs from the stock module, and gives that module its status and its time."""
        stock = self._trials.stock
        runner = ModuleRunner(self._call, self._settings, self._request.tools, self._device, self._folder)
        start = time.monotonic()
        judge = Judge(self._context, self._request, runner, stock.binary)
        self._budget.refund(time.monotonic() - start)

        start = time.monotonic()
        stock.nanoseconds = runner.nanoseconds(stock.binary, runner.first_run_ns)
        stock.seconds_taken += time.monotonic() - start
        stock.checks = judge.stock_checks
        stock.status, stock.reason = "ok", None
        stock.is_confirmed = judge.stock_fault is None
        if judge.stock_fault:
            stock.status, stock.reason = "differs", judge.stock_fault.with_line()
        return Bench(runner, judge)

    def _attempt(self, name: str, stream: Stream, choice: Choice) -> Build:
        """Builds a stream with some of our kernels, checks it on the tuning call, and times it."""
        tools = self._request.tools
        build = self._trials.add(name, stream.flag_set.flags_beside(tools.compile_flags))
        start = time.monotonic()
        text = stream.text
        objects: dict[str, bytes] = {}
        if choice and stream.embedder:
            text, objects, choice, build.packed_bytes = stream.embedder.module(choice)
            build.site_count = sum(len(unit.sites) for unit in choice)
            build.embeds_all = bool(choice) and set(stream.embedder.units) <= set(choice)
        build.seconds_taken = time.monotonic() - start
        stream.choices[build] = choice
        if self._trials.bench:
            try:
                check_memory(Call(stream.program, self._request.job), self._settings, build.packed_bytes)
            except ProgramError as error:
                build.reason = error.message
                return build

        flags = [*compile_flags(stream.program, tools.compile_flags), *build.flags]
        self._trials.compile(build, text, objects, flags, None if build is self._trials.stock else self._time_limit)
        if stream is not self._stock_stream:
            build.stream_file.write_bytes(stream.text)
        self._trials.measure(build)
        return build

    @property
    def _time_limit(self) -> float:
        return max(_HUNG_AFTER * self._trials.stock.seconds_taken, _LEAST_TIME_LIMIT)

    def _embed_all(self, stream: Stream) -> Build | None:
        """Tries our kernels at every site that can take them. Returns None if there is no such site."""
        self._budget.report(Activity(doing="compiling our kernels"))
        embedder = stream.embedder = self._embedder_for(stream)
        if embedder is None or not embedder.units:
            return None
        name = "our kernels" if stream.flag_set is STOCK else f"{stream.flag_set.name}, our kernels"
        choice = {unit: unit.remembered_tuning() for unit in embedder.units}
        build = self._attempt(name, stream, choice)
        for _ in range(_MOST_CULPRITS):
            if self._is_right(build) or not self._refuse_culprit(stream, embedder, build) or not embedder.units:
                break
            choice = {unit: choice[unit] for unit in embedder.units}
            build = self._attempt(f"{name}, but for those that fail", stream, choice)
        self._trials.confirm(build)
        return build

    def _is_right(self, build: Build) -> bool:
        return build.status == "unverified" or self._trials.confirm(build)

    def _embedder_for(self, stream: Stream) -> Embedder | None:
        program = stream.program
        if self._request.embedding == "none":
            stream.why_not_embedded = "no kernels were to be embedded"
            return None
        try:
            target = embedding_target(program, self._device.threads or 1)
        except ProgramError as error:
            stream.why_not_embedded = error.message
            return None
        sites = program.sites
        if self._request.embedding == "auto":
            # What the call does not run cannot be timed.
            reached = program.reachable(program.entry_point(self._call.function.symbol))
            sites = [site for site in sites if site.function in reached]
            stream.why_not_embedded = self._call.why_unreached
        return Embedder(program, target, sites, self._settings.memory_bytes // 2)

    def _refuse_culprit(self, stream: Stream, embedder: Embedder, failed: Build) -> bool:
        """Leaves out the first of our kernels that spoils a build. Returns False if that cannot be found in time."""
        plain = next(iter(stream.choices))
        if failed.status == "skipped" or not self._is_right(plain):
            return False
        choice = stream.choices[failed]
        reasons = [failed.reason]

        def is_right(units: Sequence[Unit]) -> bool | None:
            if not self._budget.allows(failed.seconds_taken, _PLANS_END):
                return None
            part = self._attempt(
                f"the first {len(units)} of our kernels", stream, {unit: choice[unit] for unit in units}
            )
            if not self._is_right(part):
                reasons.append(part.reason)
            return self._is_right(part)

        culprit = first_faulty(list(choice), is_right)
        if culprit:
            embedder.refuse(culprit, f"with our kernel, the module is wrong or fails: {reasons[-1]}")
        return culprit is not None

    def _search_flags(self, source: InputProgram) -> None:
        user_flags = self._request.tools.compile_flags
        offered = self._request.tools.run("iree-compile", "--help-hidden").decode("utf-8", "replace")
        is_for_cpu = all(target.is_cpu for target in stated_targets(self._context.program))
        for flag_set in FLAG_SETS:
            names = set(map(flag_name, flag_set.flags_beside(user_flags)))
            is_offered = all(re.search(rf"{name}[\s=]", offered) for name in names)
            if is_offered and not names & set(map(flag_name, user_flags)) and (is_for_cpu or not flag_set.is_for_cpu):
                self._try_flags(flag_set, source)
                self._forget_losers()

    def _try_flags(self, flag_set: FlagSet, source: InputProgram) -> None:
        tools = self._request.tools
        own_flags = flag_set.flags_beside(tools.compile_flags)
        end = _PLANS_END if self._stock_stream.embedder is None else _FLAGS_END
        if not self._budget.allows(self._trials.stock.seconds_taken, end):
            self._trials.add(flag_set.name, own_flags).reason = "the budget was used up"
            return
        self._budget.report(Activity(doing=f"trying {flag_set.name}"))
        flags = [*source.flags, *own_flags, "--compile-to=stream", "--mlir-print-debuginfo"]
        try:
            text = tools.run("iree-compile", *flags, "-", stdin=source.text, timeout=self._time_limit)
        except IreeError as error:
            build = self._trials.add(flag_set.name, own_flags)
            build.status, build.reason = "failed", error.cause
            return
        text = text.replace(b'"<stdin>"', source.quoted_path.encode())
        if text == self._stock_stream.text and not flag_set.is_for_cpu:
            self._trials.add(flag_set.name, own_flags).reason = "it changes nothing in this program"
            return
        stream = Stream(flag_set, program_of(Document(text, self._request.job.compiled_from).chunks[0]))
        self._streams.append(stream)
        build = self._attempt(flag_set.name, stream, {})
        is_fastest = build in ranked(self._trials)[:1]
        # Where IREE's own kernels are wrong, ours may mend the module.
        if build.status in ("ok", "differs") and (flag_set.helps_our_kernels or is_fastest):
            self._embed_all(stream)

    def _fastest_with_our_kernels(self) -> tuple[Stream, Build] | None:
        builds = (build for build in ranked(self._trials) if build.site_count)
        return next(((stream, build) for build in builds for stream in self._streams if build in stream.choices), None)

    def _forget_losers(self) -> None:
        """Frees the files of builds that cannot win, and the streams that no further build will be made from."""
        kept = worth_keeping(self._trials, self._request.embedding)
        needed = [self._stock_stream]
        if start := self._fastest_with_our_kernels():
            needed.append(start[0])
            kept += start[0].choices
        for stream in self._streams:
            if stream not in needed:
                self._explain(stream, kept)
        self._streams = list(dict.fromkeys(needed))
        self._trials.remove_files_but_for(kept)
        gc.collect()  # A program's ops refer to each other, and so only the collector frees its text.

    def _explain(self, stream: Stream, builds: Sequence[Build]) -> None:
        for build in stream.choices.keys() & set(builds):
            build.sites = KernelTimes(self._trials, stream).explained(build)

    def _search_plans(self) -> None:
        """Tries each tuning on all costly kernels at once, and then builds the module with the best for each."""
        fastest = self._fastest_with_our_kernels()
        if fastest is None:
            return
        stream, start = fastest
        times = KernelTimes(self._trials, stream)
        choice = stream.choices[start]
        for tuning in TUNINGS:
            if self._budget.allows(start.seconds_taken, _PLANS_END) and (retuned := times.retuned(choice, tuning)):
                self._attempt(f"{start.name}: {tuning}", stream, retuned)
        for unit, tuning in times.best_choice(choice, may_keep_iree=False).items():
            unit.remember(tuning)
        best = times.best_choice(choice, may_keep_iree=self._request.embedding == "auto")
        if best and best not in stream.choices.values():
            self._attempt(f"{start.name}: the fastest at each site", stream, best)

    def _verdict(self, bench: Bench) -> Verdict:
        rivals = finalists(self._trials, self._request.embedding)
        fault = bench.judge.stock_fault
        if fault and not rivals:
            raise ProgramError(f"stock IREE miscompiles this, and no other build is right: {fault.message}", fault.op)
        verdict = run_finals(bench.runner, self._trials.stock, rivals, self._budget.deadline, self._budget.report)
        is_forced = self._request.embedding == "all" and verdict.winner.site_count > 0
        if fault or is_forced or verdict.speedup > 1:
            return verdict
        return Verdict(self._trials.stock, 1.0, verdict.rounds)

    def _result(self, verdict: Verdict) -> OptimizeResult:
        for stream in self._streams:
            self._explain(stream, [verdict.winner])
        return result_of(self._call, self._device, self._trials, verdict)
