"""Builds a stream with its segments as graphs, and searches the graphs' passes and the plans of their kernels."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import msgspec

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.compiler.neighbours import USUAL, Tuning, neighbours
from dispatchlens_hal.compiler.steps import PlanError
from dispatchlens_hal.graph.passes import GraphOptions
from dispatchlens_hal.graph.placing import TaskKernel
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.optimizing.budgets import Budget
from dispatchlens_hal.optimizing.building import Builder
from dispatchlens_hal.optimizing.candidates import STOCK
from dispatchlens_hal.optimizing.choosing import KernelTimes
from dispatchlens_hal.optimizing.embedding import Embedder
from dispatchlens_hal.optimizing.graph_embedding import GraphEmbedder
from dispatchlens_hal.optimizing.graph_timing import GraphTimer, Tunings, by_kernel
from dispatchlens_hal.optimizing.streams import Stream
from dispatchlens_hal.optimizing.trials import Build, Trials
from dispatchlens_hal.protocol.optimizations import SiteChoice
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import OptimizeRequest

_NAME = "our graph"
_VARIANTS = {
    "with IREE's layouts": GraphOptions(chooses_layouts=False),
    "with no tiles across kernels": GraphOptions(tiles=False),
}
_VARIANTS_END = 0.4  # The share of the budget by which they are to be tried.
_MARGIN = 1.03  # How much faster a rival must be. Less may be noise.
_SHARE_WORTH_TUNING = 0.005


@dataclass(eq=False)
class _Graphs:
    """The graphs of a stream under one set of options. `stream` has the embedder for the sites outside them."""

    name: str
    embedder: GraphEmbedder
    stream: Stream
    builds: dict[Build, Tunings] = field(default_factory=dict)
    timer: GraphTimer | None = None


class GraphSearch:
    """The part of a search that compiles whole segments."""

    def __init__(
        self,
        context: RunContext,
        request: OptimizeRequest,
        builder: Builder,
        trials: Trials,
        budget: Budget,
        stock: Stream,
    ) -> None:
        self._context = context
        self._request = request
        self._builder = builder
        self._trials = trials
        self._budget = budget
        self._stock = stock
        self._tried: list[_Graphs] = []

    def compile_first(self) -> Build | None:
        """Returns the build with the usual passes and plans, or None if no segment has commands to fuse."""
        graphs = None if self._builder.why_not_embedding(self._stock) else self._graphs(_NAME, GraphOptions())
        if graphs is None or all(len(graph.segment.commands) < 2 for graph in graphs.embedder.graphs):
            return None
        return self._compile(graphs, graphs.name, {})

    def improve(self, first: Build, end: float, is_for_this_machine: bool) -> None:
        """Tries other passes, and then other plans for the fastest graphs, until a share of the budget has gone."""
        best, best_build = self._tried[0], first
        for name, options in _VARIANTS.items():
            if not self._budget.allows(first.seconds_taken / 2, _VARIANTS_END):
                break
            graphs = self._graphs(f"{_NAME}, {name}", options)
            is_new = all(graphs.embedder.kernel_texts != tried.embedder.kernel_texts for tried in self._tried)
            if is_new and (build := self._compile(graphs, graphs.name, {})):
                self._trials.measure(build)
                if build.time * _MARGIN < best_build.time:
                    best, best_build = graphs, build

        tunings: Tunings = {}
        if is_for_this_machine and self._budget.allows(first.seconds_taken, end):
            with contextlib.suppress(ProgramError):
                tunings = _better_plans(
                    self._timer(best), self._budget, lambda: self._budget.left(end) - first.seconds_taken / 2
                )
        if tunings and (build := self._compile(best, f"{best.name}, with searched plans", tunings)):
            self._trials.measure(build)

    def explain(self, build: Build, is_for_this_machine: bool) -> None:
        """Gives a build, if it is one with graphs, the account of its sites."""
        graphs = next((graphs for graphs in self._tried if build in graphs.builds), None)
        if graphs is None:
            return
        nanoseconds: dict[Op, float] = defaultdict(float)
        if is_for_this_machine:
            with contextlib.suppress(ProgramError):
                for launch, own in self._timer(graphs).times([graphs.builds[build]])[0].items():
                    nanoseconds[launch.step.commands[0]] += own
        steps = [step for graph in graphs.embedder.graphs for step in graph.steps]
        leaders = {op: step.commands[0] for step in steps for op in step.commands[1:]}
        alone = {step.commands[0] for step in steps}
        members = {command.op for graph in graphs.embedder.graphs for command in graph.segment.commands}

        def in_graph(row: SiteChoice, site: Op) -> SiteChoice:
            if site in alone:
                reason, leader = "it is part of our graph", None
            elif site in leaders:
                reason, leader = "it is fused into another kernel of our graph", leaders[site].line
            else:
                reason, leader = "nothing reads what it writes, so our graph leaves it out", None
            graph_ns = round(nanoseconds[site], 1) if site in nanoseconds else None
            return msgspec.structs.replace(row, chosen="ours", reason=reason, fused_into=leader, graph_ns=graph_ns)

        graphs.stream.choices.setdefault(self._trials.stock, {})
        rows = zip(KernelTimes(self._trials, graphs.stream).explained(build), self._stock.program.sites)
        build.sites = [in_graph(row, site.op) if site.op in members else row for row, site in rows]

    def _graphs(self, name: str, options: GraphOptions) -> _Graphs:
        self._budget.report(Activity(doing=f"compiling {name}"))
        program = self._stock.program
        stream = Stream(STOCK, program)
        functions = dict.fromkeys(site.function for site in self._builder.sites_to_embed(stream))
        return _Graphs(name, GraphEmbedder(program, functions, self._builder.target_for(stream), options), stream)

    def _compile(self, graphs: _Graphs, name: str, tunings: Tunings) -> Build | None:
        start = time.monotonic()
        stream = graphs.stream
        most_packed_bytes = self._request.job.settings.memory_bytes // 2
        embedded = graphs.embedder.embedded({kernel: each.steps for kernel, each in tunings.items()}, most_packed_bytes)
        if embedded is None:
            return None
        inside = set(embedded.code.sites)
        outside = [site for site in self._builder.sites_to_embed(stream) if site.op not in inside]
        target = graphs.embedder.target
        stream.embedder = Embedder(stream.program, target, outside, most_packed_bytes - embedded.packed_bytes)
        choice = {unit: unit.remembered_tuning() for unit in stream.embedder.units}
        seconds = time.monotonic() - start
        build = self._builder.compile(name, stream, choice, self._trials.compile_limit, embedded)
        build.seconds_taken += seconds
        graphs.builds[build] = tunings
        if graphs not in self._tried:
            self._tried.append(graphs)
        return build

    def _timer(self, graphs: _Graphs) -> GraphTimer:
        """Raises `ProgramError` if our device cannot replay the tuning call."""
        if graphs.timer is None:
            self._budget.report(Activity(doing="timing the kernels of our graph"))
            graphs.timer = GraphTimer(self._context, self._request.job, graphs.embedder.graphs, graphs.embedder.target)
        return graphs.timer


def _better_plans(timer: GraphTimer, budget: Budget, seconds_left: Callable[[], float]) -> Tunings:
    """Climbs from plan to neighbouring plan, for all costly kernels at once. A rival must win twice."""
    best: dict[TaskKernel, Tuning] = {}
    costs = by_kernel(timer.times([best])[0])
    costly = [kernel for kernel, cost in costs.items() if cost >= _SHARE_WORTH_TUNING * sum(costs.values())]
    tried = {kernel: {USUAL} for kernel in costly}

    def untried(kernel: TaskKernel) -> Iterator[Tuning]:
        target = replace(timer.target, constant_bindings=kernel.weight_bindings)
        for tuning in neighbours(kernel.kernel, target, best.get(kernel, USUAL)):
            if tuning not in tried[kernel]:
                tried[kernel].add(tuning)
                with contextlib.suppress(PlanError, ProgramError):
                    timer.compile(kernel, tuning)
                    yield tuning

    def winners(rivals: Tunings) -> dict[TaskKernel, Tuning]:
        before, after = map(by_kernel, timer.times([best, {**best, **rivals}])) if rivals else ({}, {})
        return {kernel: tuning for kernel, tuning in rivals.items() if after[kernel] * _MARGIN < before[kernel]}

    queues = {kernel: untried(kernel) for kernel in costly}
    round_seconds = 0.0
    while queues and round_seconds < seconds_left():
        budget.report(Activity(doing="searching the plans of our kernels"))
        start = time.monotonic()
        rivals = {kernel: tuning for kernel, queue in queues.items() if (tuning := next(queue, None))}
        better = winners(winners(rivals))
        best |= better
        queues = {kernel: untried(kernel) if kernel in better else queues[kernel] for kernel in rivals}
        round_seconds = time.monotonic() - start
    return best
