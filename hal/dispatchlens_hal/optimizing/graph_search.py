"""Builds a stream with its segments as graphs, and searches the graphs' passes and the plans of their kernels."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace

import msgspec

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.units import counted
from dispatchlens_grammar.origins import cited_line
from dispatchlens_grammar.positions import cited, is_citable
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
from dispatchlens_hal.optimizing.contenders import ranked
from dispatchlens_hal.optimizing.embedding import Embedder
from dispatchlens_hal.optimizing.graph_embedding import GraphEmbedder
from dispatchlens_hal.optimizing.graph_timing import GraphTimer, Tunings, by_kernel
from dispatchlens_hal.optimizing.remembering import remember_tuning, remembered_tuning
from dispatchlens_hal.optimizing.streams import Stream
from dispatchlens_hal.optimizing.trials import Build, Trials
from dispatchlens_hal.protocol.optimizations import SiteChoice
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import OptimizeRequest

_NAME = "our graph"
_VARIANTS = {
    "with IREE's layouts": GraphOptions(chooses_layouts=False),
    "with no tiles across kernels": GraphOptions(tiles=False),
    "with direct convolutions": GraphOptions(uses_winograd=False),
}
_VARIANTS_END = 0.4  # The share of the budget by which they are to be tried.
_MARGIN = 1.03  # How much faster a rival must be. Less may be noise.
_SHARE_WORTH_TUNING = 0.005
_PLACES_CITED = 5


@dataclass(eq=False)
class _Graphs:
    """The graphs of a stream under one set of options. `stream` has the embedder for the sites outside them."""

    name: str
    embedder: GraphEmbedder
    stream: Stream
    builds: dict[Build, Tunings] = field(default_factory=dict)
    timer: GraphTimer | None = None
    is_searched: bool = False

    def remembered_tunings(self) -> Tunings:
        kernels = dict.fromkeys(step.kernel for graph in self.embedder.graphs for step in graph.steps)
        tunings = {kernel: remembered_tuning(kernel.kernel, self.embedder.target_for(kernel)) for kernel in kernels}
        return {kernel: tuning for kernel, tuning in tunings.items() if tuning != USUAL}

    def remember(self, tunings: Tunings) -> None:
        for kernel, tuning in tunings.items():
            remember_tuning(kernel.kernel, self.embedder.target_for(kernel), tuning)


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
        self._first: _Graphs | None = None
        self._tried: list[_Graphs] = []
        self._kernel_texts: list[set[str]] = []  # Of each set of graphs that was built, also if it is forgotten.

    @property
    def leader(self) -> Build | None:
        """The fastest of all builds that are right so far, if that is one with graphs."""
        return next((build for build in ranked(self._trials)[:1] if self._graphs_of(build)), None)

    def compile_first(self) -> Build | None:
        """Returns the build with the usual passes, or None if no segment has commands to fuse."""
        if self._builder.why_not_embedding(self._stock):
            return None
        graphs = self._first = self._graphs(_NAME, self._stock, GraphOptions())
        if all(len(graph.segment.commands) < 2 for graph in graphs.embedder.graphs):
            return None
        return self._compile(graphs, graphs.name, graphs.remembered_tunings())

    def check(self, build: Build) -> bool:
        """Checks and times a build, and returns whether it is right. If not, no later search starts from its plans."""
        self._trials.measure(build)
        is_right = self._trials.confirm(build)
        if not is_right and (graphs := self._graphs_of(build)):
            graphs.remember(dict.fromkeys(graphs.builds[build], USUAL))
        return is_right

    def try_variants(self, first: Build) -> None:
        """Tries other passes, while there is time."""
        for name, options in _VARIANTS.items():
            if self._budget.allows(first.seconds_taken / 2, _VARIANTS_END):
                self._attempt(self._graphs(f"{_NAME}, {name}", self._stock, options))

    def try_stream(self, stream: Stream) -> None:
        """Tries the graphs of the program under other flags."""
        name = f"{stream.flag_set.name}, {_NAME}"
        graphs = self._graphs(name, stream, GraphOptions())
        if not self._attempt(graphs):
            flags = stream.flag_set.flags_beside(self._request.tools.compile_flags)
            refusal = next((refusal.reason for refusal in graphs.embedder.refusals), None)
            self._trials.add(name, flags).reason = refusal or "it has the same kernels as a graph that was tried"

    def search_plans(self, end: float) -> None:
        """Tries other plans for the fastest graphs, on this machine, until a share of the budget has gone."""
        timed = [(graphs, build) for graphs in self._tried for build in graphs.builds if build.nanoseconds]
        if not timed:
            return
        least = min(build.time for _, build in timed)
        best, start = next((graphs, build) for graphs, build in timed if build.time <= least * _MARGIN)
        if best.is_searched or not self._budget.allows(start.seconds_taken, end):
            return
        best.is_searched = True
        tunings = known = best.builds[start]
        with contextlib.suppress(ProgramError):
            tunings = _better_plans(
                self._timer(best), known, self._budget, lambda: self._budget.left(end) - start.seconds_taken / 2
            )
        if tunings != known and (searched := self._compile(best, f"{best.name}, with searched plans", tunings)):
            self._trials.measure(searched)
            if searched.time < start.time * _MARGIN:
                best.remember(tunings)

    def forget_all_but(self, kept: Collection[Build]) -> None:
        """Frees the graphs that have none of some builds. Each may hold a program as large as the model."""
        self._tried = [graphs for graphs in self._tried if any(build in kept for build in graphs.builds)]

    def notes(self, winner: Build) -> list[str]:
        """Returns why some sites are in no graph, with the places of the causes."""
        graphs = self._graphs_of(winner) or self._first
        return list(_refusal_notes(graphs)) if graphs else []

    def explain(self, build: Build, is_for_this_machine: bool) -> None:
        """Gives a build, if it is one with graphs, the account of its sites."""
        graphs = self._graphs_of(build)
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

        if graphs.stream.flag_set is STOCK:
            graphs.stream.choices.setdefault(self._trials.stock, {})
        rows = zip(KernelTimes(self._trials, graphs.stream).explained(build), graphs.stream.program.sites)
        build.sites = [in_graph(row, site.op) if site.op in members else row for row, site in rows]

    def _graphs_of(self, build: Build) -> _Graphs | None:
        return next((graphs for graphs in self._tried if build in graphs.builds), None)

    def _attempt(self, graphs: _Graphs) -> Build | None:
        """Builds and times some graphs, unless there are none, or their kernels are those of an earlier build."""
        if graphs.embedder.kernel_texts in self._kernel_texts:
            return None
        if build := self._compile(graphs, graphs.name, graphs.remembered_tunings()):
            self._trials.measure(build)
        return build

    def _graphs(self, name: str, source: Stream, options: GraphOptions) -> _Graphs:
        self._budget.report(Activity(doing=f"compiling {name}"))
        program = source.program
        options = options.within(self._request.job.settings.memory_bytes, program)
        stream = Stream(source.flag_set, program)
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
            self._kernel_texts.append(graphs.embedder.kernel_texts)
        return build

    def _timer(self, graphs: _Graphs) -> GraphTimer:
        """Raises `ProgramError` if our device cannot replay the tuning call."""
        if graphs.timer is None:
            self._budget.report(Activity(doing="timing the kernels of our graph"))
            context = replace(self._context, program=graphs.stream.program)
            graphs.timer = GraphTimer(context, self._request.job, graphs.embedder.graphs, graphs.embedder.target)
        return graphs.timer


def _refusal_notes(graphs: _Graphs) -> Iterator[str]:
    """Yields a note for each reason. A site that stands alone loses nothing, and gets none."""
    program = graphs.stream.program
    sites: Counter[str] = Counter()
    places: dict[str, list[Op]] = defaultdict(list)
    for submissions, reason, op in graphs.embedder.refusals:
        count = sum(program.site_of(inner) is not None for each in submissions for inner in each.walk())
        if count > 1:
            sites[reason] += count
            places[reason].append(op)
    for reason, count in sites.items():
        lines = list(filter(is_citable, map(cited_line, places[reason])))
        place = f" ({cited(*lines[:_PLACES_CITED])})" if lines else ""
        yield f"{counted(count, 'site')} could not be fused into a graph: {reason}{place}"


def _better_plans(timer: GraphTimer, known: Tunings, budget: Budget, seconds_left: Callable[[], float]) -> Tunings:
    """Climbs from plan to neighbouring plan, for all costly kernels at once. A rival must win twice."""
    best = dict(known)
    costs = by_kernel(timer.times([best])[0])
    costly = [kernel for kernel, cost in costs.items() if cost >= _SHARE_WORTH_TUNING * sum(costs.values())]
    tried = {kernel: {best.get(kernel, USUAL)} for kernel in costly}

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
