"""Spends a budget on builds of one module, in the order of their likely gain, and picks the one to deliver."""

import re
import tempfile
import time
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.model.program import Program, program_of
from dispatchlens_analyses.model.targets import stated_targets
from dispatchlens_grammar.document import Document
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.iree_tools import IreeError
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.iree_device import choose_device
from dispatchlens_hal.measure.missing_weights import why_weights_are_missing
from dispatchlens_hal.optimizing.candidates import FLAG_SETS, STOCK, TUNINGS, FlagSet
from dispatchlens_hal.optimizing.choosing import KernelTimes
from dispatchlens_hal.optimizing.embedding import Choice, Embedder
from dispatchlens_hal.optimizing.finals import Verdict, run_finals
from dispatchlens_hal.optimizing.processors import embedding_target, target_name, why_not_runnable
from dispatchlens_hal.optimizing.running import ModuleRunner
from dispatchlens_hal.optimizing.trials import Build, Stream, Trials
from dispatchlens_hal.protocol.common import Data
from dispatchlens_hal.protocol.optimizations import Optimization, OptimizeResult
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import OptimizeRequest

# The shares of the budget by which each part of the search is to end. The rest is for the finals.
_FLAGS_END = 0.6
_PLANS_END = 0.85
_HUNG_AFTER = 4  # Times as long as the stock trial took.
_LEAST_TIME_LIMIT = 20.0
_MOST_CULPRITS = 3
_OUT_OF_TIME = "the budget was used up"


def optimize(context: RunContext, request: OptimizeRequest) -> OptimizeResult:
    """Returns the fastest module that gives stock IREE's results. Raises `ProgramError` if stock IREE fails."""
    request.tools.find("iree-compile")
    with tempfile.TemporaryDirectory(prefix="dispatchlens-") as folder:
        return _Search(context, request, Path(folder)).run()


class _Search:
    def __init__(self, context: RunContext, request: OptimizeRequest, folder: Path) -> None:
        self._start = time.monotonic()
        self._request = request
        self._progress = context.progress
        self._call = Call(context.program, request.job)
        self._settings = request.job.settings
        self._device = choose_device(context.program, request.tools, self._settings.thread_count)
        self._notes: list[str] = []
        self._runner = self._runner_if_possible(context.program, folder)
        self._trials = Trials(request, self._runner, folder, context.progress)
        self._stock = Build(STOCK.name, Stream(STOCK, context.program))

    def _runner_if_possible(self, program: Program, folder: Path) -> ModuleRunner | None:
        reason = why_not_runnable(program)
        if reason is None and not self._call.function.view.signature.results:
            raise InputError(f"@{self._call.function.symbol} returns nothing to compare", self._call.function)
        if reason is None and (missing := why_weights_are_missing(self._call, self._settings)):
            raise InputError(f"each candidate is verified on the real weights, and {missing}")
        if reason is None:
            return ModuleRunner(self._call, self._settings, self._request.tools, self._device, folder)
        if self._request.embedding != "all":
            raise InputError(f"the module cannot be verified here: {reason}; --embed=all builds it unverified")
        self._notes.append(f"the module was neither verified nor timed: {reason}")
        return None

    def run(self) -> OptimizeResult:
        stock = self._trials.attempt(self._stock)
        if stock.status == "failed":
            raise ProgramError(f"there is nothing to compare with, as stock IREE fails: {stock.reason}")
        first = self._embed_all(stock.stream)
        if self._runner is None:
            return self._result(Verdict(first if first and first.status == "unverified" else stock, 0, 0))

        self._search_flags()
        embedded = [build for build in self._passed() if build.embedded]
        if embedded:
            self._search_plans(min(embedded, key=lambda build: build.nanoseconds or 0))
        return self._result(self._verdict(self._runner))

    def _passed(self) -> list[Build]:
        return [build for build in self._trials.builds if build.status == "ok"]

    def _has_time(self, share_of_budget: float, like: Build) -> bool:
        """Returns whether a trial that takes as long as an earlier one would end within a share of the budget."""
        return time.monotonic() + like.seconds_taken <= self._start + share_of_budget * self._request.budget

    @property
    def _time_limit(self) -> float:
        return max(_HUNG_AFTER * self._stock.seconds_taken, _LEAST_TIME_LIMIT)

    def _embed_all(self, stream: Stream) -> Build | None:
        """Tries our kernels at every site that can take them. Returns None if there is no such site."""
        self._progress(Activity(doing="compiling our kernels"))
        stream.embedder = self._embedder_for(stream)
        if stream.embedder is None or not stream.embedder.units:
            return None
        name = "our kernels" if stream.flag_set is STOCK else f"{stream.flag_set.name}, our kernels"
        choice = {unit: unit.remembered_tuning() for unit in stream.embedder.units}
        build = self._attempt_choice(name, stream, choice)
        for _ in range(_MOST_CULPRITS):
            if build.status in ("ok", "unverified") or not self._refuse_culprit(build):
                break
            choice = {unit: choice[unit] for unit in stream.embedder.units}
            if choice:
                build = self._attempt_choice(f"{name}, but for those that fail", stream, choice)
        return build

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
            # What the call does not run can be neither verified nor timed.
            reached = program.reachable(program.entry_point(self._call.function.symbol))
            sites = [site for site in sites if site.function in reached]
            stream.why_not_embedded = self._call.why_unreached
        return Embedder(program, target, sites, self._settings.memory_bytes // 2)

    def _attempt_choice(self, name: str, stream: Stream, choice: Choice) -> Build:
        assert stream.embedder
        start = time.monotonic()
        module = stream.embedder.module(choice)
        build = Build(name, stream, module, seconds_taken=time.monotonic() - start)
        return self._trials.attempt(build, self._time_limit)

    def _refuse_culprit(self, failed: Build) -> bool:
        """Halves a choice until the first unit that spoils it is found. Returns False if the budget ends first."""
        assert failed.embedded and failed.stream.embedder
        choice = list(failed.embedded.choice.items())
        good_count, bad_count = 0, len(choice)
        while bad_count - good_count > 1:
            if not self._has_time(_PLANS_END, failed):
                return False
            count = (good_count + bad_count) // 2
            half = self._attempt_choice(f"the first {count} of our kernels", failed.stream, dict(choice[:count]))
            if half.status in ("ok", "unverified"):
                good_count = count
            else:
                bad_count, failed = count, half
        assert failed.stream.embedder
        for culprit, _ in choice[good_count:bad_count]:
            failed.stream.embedder.refuse(culprit, f"with our kernel, the module is wrong or fails: {failed.reason}")
        return bool(choice)

    def _search_flags(self) -> None:
        if self._request.input_program is None:
            return
        offered = self._request.tools.run("iree-compile", "--help-hidden").decode("utf-8", "replace")
        own_flags = {_flag_name(flag) for flag in self._request.tools.compile_flags}
        is_for_cpu = all(target.is_cpu for target in stated_targets(self._stock.stream.program))
        for flag_set in FLAG_SETS:
            names = set(map(_flag_name, flag_set.flags))
            is_offered = all(re.search(rf"{name}[\s=]", offered) for name in names)
            if is_offered and not names & own_flags and (is_for_cpu or not flag_set.is_for_cpu):
                self._try_flags(flag_set)

    def _try_flags(self, flag_set: FlagSet) -> None:
        untried = Build(flag_set.name, Stream(flag_set, self._stock.stream.program), reason=_OUT_OF_TIME)
        end = _PLANS_END if self._stock.stream.embedder is None else _FLAGS_END
        if not self._has_time(end, self._stock):
            self._trials.builds.append(untried)
            return
        self._progress(Activity(doing=f"trying {flag_set.name}"))
        try:
            stream = self._stream_with(flag_set)
        except IreeError as error:
            self._trials.builds.append(replace(untried, status="failed", reason=error.cause))
            return
        if stream.text == self._stock.stream.text and not flag_set.is_for_cpu:
            self._trials.builds.append(replace(untried, reason="it changes nothing in this program"))
            return
        build = self._trials.attempt(Build(flag_set.name, stream), self._time_limit)
        stream.why_not_embedded = "our kernels were not tried with these flags"
        is_wanted = flag_set.helps_our_kernels or build is min(self._passed(), key=lambda other: other.nanoseconds or 0)
        if is_wanted and build.status == "ok":
            self._embed_all(stream)

    def _stream_with(self, flag_set: FlagSet) -> Stream:
        source = self._request.input_program
        assert source
        tools = self._request.tools
        flags = [*source.flags, *tools.compile_flags, *flag_set.flags, "--compile-to=stream", "--mlir-print-debuginfo"]
        text = tools.run("iree-compile", *flags, "-", stdin=source.text, timeout=self._time_limit)
        text = text.replace(b'"<stdin>"', source.quoted_path.encode())
        return Stream(flag_set, program_of(Document(text).chunks[0]))

    def _search_plans(self, start: Build) -> None:
        """Tries each tuning on all costly kernels at once, and then builds the module with the best for each."""
        assert start.embedded
        times = KernelTimes(self._trials, start.stream)
        choice = start.embedded.choice
        for tuning in TUNINGS:
            if self._has_time(_PLANS_END, start) and (retuned := times.retuned(choice, tuning)):
                self._attempt_choice(f"{start.name}: {tuning}", start.stream, retuned)
        for unit, tuning in times.best_choice(choice, may_keep_iree=False).items():
            unit.remember(tuning)
        best = times.best_choice(choice, may_keep_iree=self._request.embedding == "auto")
        if best and all(build.embedded is None or build.embedded.choice != best for build in self._trials.builds):
            self._attempt_choice(f"{start.name}: the fastest at each site", start.stream, best)

    def _verdict(self, runner: ModuleRunner) -> Verdict:
        rivals = self._passed()[1:]
        most_sites = max((build.site_count for build in rivals), default=0)
        is_forced = self._request.embedding == "all" and most_sites > 0
        if is_forced:
            rivals = [build for build in rivals if _embeds_all_it_can(build)] or [
                max(rivals, key=attrgetter("site_count"))
            ]
        verdict = run_finals(runner, self._stock, rivals, self._start + self._request.budget, self._progress)
        if is_forced or verdict.speedup > 1:
            return verdict
        return Verdict(self._stock, 1.0, verdict.rounds)

    def _result(self, verdict: Verdict) -> OptimizeResult:
        winner = verdict.winner
        stream = winner.stream
        trials = self._trials
        if any(target.is_generic for target in stated_targets(stream.program)):
            self._notes.append(
                "the module is for a generic x86-64, whose vectors are a quarter or half as wide as today's; "
                "name the processor with --iree-llvmcpu-target-cpu when you compile it"
            )
        is_synthetic = any(argument.values is None for argument in self._call.inputs)
        optimization = Optimization(
            function=self._call.function.symbol,
            inputs=list(map(str, self._call.inputs)),
            data=Data.SYNTHETIC if is_synthetic else Data.GIVEN,
            target=target_name(stream.program),
            device=self._device.name,
            threads=self._device.threads,
            speedup=verdict.speedup if verdict.rounds else None,
            stock_ns=self._stock.nanoseconds,
            optimized_ns=winner.nanoseconds,
            rounds=verdict.rounds,
            flags=list(stream.flag_set.flags),
            packed_bytes=winner.embedded.packed_bytes if winner.embedded else 0,
            trials=[build.row(is_chosen=build is winner) for build in trials.builds],
            dispatches=KernelTimes(trials, stream).explained(winner),
            notes=[*self._notes, *trials.caveats],
        )
        return OptimizeResult(
            optimization=optimization,
            binary=winner.binary.read_bytes(),
            build_files=trials.files_of(winner),
            stream_text=None if stream is self._stock.stream else stream.text,
        )


def _embeds_all_it_can(build: Build) -> bool:
    embedder = build.stream.embedder
    return bool(build.embedded and embedder and set(embedder.units) <= set(build.embedded.choice))


def _flag_name(flag: str) -> str:
    return flag.partition("=")[0]
