"""Spends a budget on builds of one module, in the order of their likely gain, and picks the one to deliver."""

import contextlib
import tempfile
from dataclasses import replace
from pathlib import Path

import msgspec

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_grammar.values.constants import ParameterName
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.parameters import Parameters
from dispatchlens_hal.device.weight_checks import why_weights_are_missing
from dispatchlens_hal.iree.runners import Machine, tools_behind
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.measure.iree_device import choose_device
from dispatchlens_hal.optimizing.baselines import Baseline
from dispatchlens_hal.optimizing.budgets import PLANS_END, SEARCH_END, Budget
from dispatchlens_hal.optimizing.building import Builder
from dispatchlens_hal.optimizing.candidates import STOCK
from dispatchlens_hal.optimizing.choosing import KernelTimes
from dispatchlens_hal.optimizing.contenders import finalists
from dispatchlens_hal.optimizing.finals import Verdict, run_finals
from dispatchlens_hal.optimizing.flag_search import FlagSearch
from dispatchlens_hal.optimizing.graph_search import GraphSearch
from dispatchlens_hal.optimizing.judging import Judge, NoReferenceError
from dispatchlens_hal.optimizing.memory_limits import check_memory
from dispatchlens_hal.optimizing.outputs import outputs_of
from dispatchlens_hal.optimizing.processors import is_emulated, why_not_runnable
from dispatchlens_hal.optimizing.reporting import result_of, why_no_module, with_rescues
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
from dispatchlens_hal.protocol.requests import OptimizeRequest

_MOST_PLAN_ROUNDS = 6  # Each builds a whole module.
_MOST_GAIN_OF_PLANS = 1.3


def optimize(context: RunContext, request: OptimizeRequest) -> OptimizeResult:
    """Returns the fastest module that is right. Raises `ProgramError` if there is none."""
    request.tools.find("iree-compile")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dispatchlens-")))
        machine = None
        if request.runner:
            tools, machine = stack.enter_context(tools_behind(request.runner, request.tools, folder))
            request = msgspec.structs.replace(request, tools=tools)
        weights = _weights_to_make_up(context, request)
        job = with_synthetic_weights(request.job, weights, folder)
        result = _Search(context, msgspec.structs.replace(request, job=job), folder, machine).run()
    if not weights:
        return result
    return msgspec.structs.replace(result, optimization=labelled_synthetic(result.optimization, list(weights), job))


def _weights_to_make_up(context: RunContext, request: OptimizeRequest) -> dict[ParameterName, MissingWeight]:
    """Returns the missing parameters, unless nothing will run, or the request rests on their real values."""
    has_weights_for_iree = any(flag.startswith("--parameters") for flag in request.tools.run_flags)
    if request.expected or has_weights_for_iree or (not request.runner and why_not_runnable(context.program)):
        return {}
    return missing_weights(Call(context.program, request.job), Parameters(request.job.settings.parameters))


class _Search:
    def __init__(self, context: RunContext, request: OptimizeRequest, folder: Path, machine: Machine | None) -> None:
        """`machine` is where the user's runner leads, if there is one."""
        self._request = request
        self._folder = folder
        self._machine = machine
        self._budget = budget = Budget(request.budget, context.progress)
        self._context = replace(context, progress=budget.report)
        self._call = Call(context.program, request.job)
        self._settings = settings = request.job.settings
        threads = settings.threads or (machine and machine.cores) or settings.thread_count
        self._device = choose_device(context.program, request.tools, threads)
        self._why_not_run = None if machine else why_not_runnable(context.program)
        self._trials = trials = Trials(request.tools, folder, budget.report)
        self._builder = Builder(request, trials, budget, self._device.threads or 1, is_run=not self._why_not_run)
        self._stock_stream = Stream(STOCK, context.program)
        self._graphs = GraphSearch(self._context, request, self._builder, trials, budget, self._stock_stream)
        self._flags = FlagSearch(request, self._builder, trials, budget, self._stock_stream, self._graphs)

    def run(self) -> OptimizeResult:
        self._check_request()
        trials = self._trials
        baseline = Baseline(self._builder, trials, self._budget, self._stock_stream)
        graph = self._graphs.compile_first()
        if graph and graph.status != "unverified":
            graph = None
        ours = graph or self._builder.compile_ours(self._stock_stream)
        built = [build for build in (ours, trials.stock) if build and build.status == "unverified"]
        # Other flags may get past a failure of the compiler.
        if not built and (self._why_not_run or not self._request.input_program):
            raise self._no_module()
        if self._why_not_run:
            return self._result(Verdict(built[0]))

        bench = self._bench(baseline, ours)
        if graph:
            self._search_graphs(graph, bench)
        elif ours:
            self._builder.check_ours(self._stock_stream, ours)
        if bench.is_timed:
            self._search_faster_builds()
        return self._result(self._verdict(bench))

    def _check_request(self) -> None:
        function = self._call.function
        if self._why_not_run:
            if self._request.embedding != "all":
                raise InputError(
                    f"the module cannot be verified here: {self._why_not_run}", remedy=Remedy(Setting.EMBEDDING)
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

    def _bench(self, baseline: Baseline, ours: Build | None) -> Bench:
        """Learns the right outputs, and how long IREE's own kernels take. Neither counts against the budget."""
        runner = ModuleRunner(self._call, self._settings, self._request.tools, self._device, self._folder)
        baseline.mend()
        try:
            with self._budget.apart():
                judge = Judge(self._context, self._request, runner, baseline.witness(runner, ours))
        except NoReferenceError as error:
            cause = self._trials.stock.reason if self._trials.stock.status == "failed" else error.witness_failure
            message = f"there is nothing to compare with, as stock IREE fails ({cause}), and so does our CPU HAL"
            raise ProgramError(f"{message}: {error.message}", error.op) from None
        is_timed = not (self._machine and is_emulated(self._context.program, self._machine))
        bench = self._trials.bench = Bench(runner, judge, is_timed)
        baseline.conclude(judge, has_rival=ours is not None)
        return bench

    def _search_graphs(self, first: Build, bench: Bench) -> None:
        """Improves the graphs if they are right. Kernels site by site come next, if needed or if there is time."""
        is_right = self._graphs.check(first)
        if is_right and bench.is_timed:
            self._graphs.try_variants(first)
            self._search_plans_of_graphs()
        has_time = bench.is_timed and self._budget.allows(first.seconds_taken, SEARCH_END)
        is_behind = first.time >= self._trials.stock.time and bench.is_timed
        if (not is_right or has_time or is_behind) and (ours := self._builder.compile_ours(self._stock_stream)):
            self._builder.check_ours(self._stock_stream, ours)

    def _search_plans_of_graphs(self) -> None:
        if self._machine is None:
            self._graphs.search_plans(SEARCH_END)

    def _search_faster_builds(self) -> None:
        """Searches the plans of our kernels first, since other flags seldom gain much once those run everywhere."""
        source = self._request.input_program
        searched = self._search_plans(PLANS_END if source else SEARCH_END)
        if source:
            self._flags.run(source)
            if self._graphs.leader:
                self._search_plans_of_graphs()
            fastest = self._flags.fastest_with_our_kernels()
            if fastest and fastest[0] is not searched:
                self._search_plans(SEARCH_END)

    def _search_plans(self, end: float) -> Stream | None:
        """Tries neighbouring plans for all costly kernels at once, and then builds the module with the best for each.

        It starts from the fastest build with our kernels, and returns the stream of that. It does nothing if a graph is
        too far ahead of that build.
        """
        fastest = self._flags.fastest_with_our_kernels()
        if fastest is None:
            return None
        stream, start = fastest
        if (graph := self._graphs.leader) and graph.time * _MOST_GAIN_OF_PLANS < start.time:
            return stream
        times = KernelTimes(self._trials, stream)
        choice = stream.choices[start]
        seconds = start.seconds_taken
        for turn in range(1, _MOST_PLAN_ROUNDS + 1):
            if not self._budget.allows(seconds, end) or not (retuned := times.retuned(choice)):
                break
            seconds = self._builder.attempt(f"{start.name}: other plans, round {turn}", stream, retuned).seconds_taken
        for unit, tuning in times.best_choice(choice, may_keep_iree=False).items():
            unit.remember(tuning)
        best = times.best_choice(choice, may_keep_iree=self._request.embedding == "auto")
        if best and best not in stream.choices.values():
            self._builder.attempt(f"{start.name}: the fastest at each site", stream, best)
        return stream

    def _verdict(self, bench: Bench) -> Verdict:
        stock = self._trials.stock
        embedding = self._request.embedding
        rivals = finalists(self._trials, embedding if bench.is_timed else "all")
        if not rivals and stock.status != "ok":
            raise self._no_module()
        if not bench.is_timed:
            return Verdict(rivals[0] if rivals else stock)
        verdict = run_finals(bench.runner, stock, rivals, self._budget.deadline, self._budget.report)
        is_forced = embedding == "all" and verdict.winner.site_count > 0
        if stock.status != "ok" or is_forced or (verdict.speedup or 0) > 1:
            return verdict
        return Verdict(stock, 1.0, verdict.rounds)

    def _no_module(self) -> ProgramError:
        return why_no_module(self._trials, self._stock_stream, self._machine)

    def _result(self, verdict: Verdict) -> OptimizeResult:
        self._flags.explain([verdict.winner])
        self._graphs.explain(verdict.winner, is_for_this_machine=not self._machine and not self._why_not_run)
        verdict.winner.sites = with_rescues(verdict.winner.sites, self._stock_stream)
        return result_of(
            self._call, self._device, self._trials, verdict, self._machine, self._graphs.notes(verdict.winner)
        )
