"""Builds a stream with a choice of our kernels, and leaves out those that spoil it."""

import time
from collections.abc import Sequence

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.rewrites.devices import compile_flags
from dispatchlens_hal.compiler.target import Target
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.optimizing.budgets import SEARCH_END, Budget
from dispatchlens_hal.optimizing.candidates import STOCK
from dispatchlens_hal.optimizing.culprits import first_faulty
from dispatchlens_hal.optimizing.embedding import Choice, Embedder, Unit
from dispatchlens_hal.optimizing.graph_embedding import EmbeddedGraphs
from dispatchlens_hal.optimizing.memory_limits import check_memory
from dispatchlens_hal.optimizing.processors import embedding_target
from dispatchlens_hal.optimizing.streams import Stream
from dispatchlens_hal.optimizing.trials import Build, Trials
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import OptimizeRequest

_MOST_CULPRITS = 3


class Builder:
    """Makes the builds of a search, for kernels that may use `threads`. `is_run` says whether they will be run."""

    def __init__(self, request: OptimizeRequest, trials: Trials, budget: Budget, threads: int, is_run: bool) -> None:
        self._request = request
        self._trials = trials
        self._budget = budget
        self._threads = threads
        self._is_run = is_run

    def attempt(self, name: str, stream: Stream, choice: Choice) -> Build:
        """Builds a stream with some of our kernels, checks it on the tuning call, and times it."""
        build = self.compile(name, stream, choice, self._trials.compile_limit)
        self._trials.measure(build)
        return build

    def compile(
        self, name: str, stream: Stream, choice: Choice, time_limit: float | None, graphs: EmbeddedGraphs | None = None
    ) -> Build:
        """Builds a stream with some of our kernels and graphs. The time limit is that of `iree-compile`."""
        request = self._request
        build = self._trials.add(name, stream.flag_set.flags_beside(request.tools.compile_flags))
        start = time.monotonic()
        text = stream.text
        objects: dict[str, bytes] = {}
        if (choice or graphs) and stream.embedder:
            text, objects, choice, build.packed_bytes = stream.embedder.module(choice, graphs.code if graphs else None)
            build.site_count = sum(len(unit.sites) for unit in choice)
            if graphs:
                objects |= graphs.objects
                build.packed_bytes += graphs.packed_bytes
                build.site_count += sum(stream.program.site_of(op) is not None for op in graphs.code.sites)
            build.embeds_all = build.site_count > 0 and set(stream.embedder.units) <= set(choice)
        build.seconds_taken = time.monotonic() - start
        stream.choices[build] = choice
        if self._is_run:
            try:
                check_memory(Call(stream.program, request.job), request.job.settings, build.packed_bytes)
            except ProgramError as error:
                build.reason = error.message
                return build

        flags = [*compile_flags(stream.program, request.tools.compile_flags), *build.flags]
        self._trials.compile(build, text, objects, flags, time_limit)
        if stream.flag_set is not STOCK:
            build.stream_file.write_bytes(stream.text)
        return build

    def why_not_embedding(self, stream: Stream) -> str | None:
        """Returns why none of our kernels can go into a stream, or None if some may."""
        if self._request.embedding == "none":
            return "no kernels were to be embedded"
        try:
            self.target_for(stream)
        except ProgramError as error:
            return error.message
        return None

    def compile_ours(self, stream: Stream) -> Build | None:
        """Builds a stream with our kernels at every site that can take them. Returns None if there is no such site."""
        if reason := self.why_not_embedding(stream):
            stream.why_not_embedded = reason
            return None
        self._budget.report(Activity(doing="compiling our kernels"))
        embedder = self.embedder_of(stream)
        if not embedder.units:
            return None
        name = "our kernels" if stream.flag_set is STOCK else f"{stream.flag_set.name}, our kernels"
        choice = {unit: unit.remembered_tuning() for unit in embedder.units}
        return self.compile(name, stream, choice, self._trials.compile_limit)

    def check_ours(self, stream: Stream, first: Build) -> Build:
        """Checks and times what `compile_ours` made. If that is wrong, returns a build without the faulty kernels."""
        self._trials.measure(first)
        build = first
        for _ in range(_MOST_CULPRITS):
            rest = None if self._is_right(build) else self._without_culprit(stream, build)
            if not rest:
                break
            build = self.attempt(f"{first.name}, but for those that fail", stream, rest)
        self._trials.confirm(build)
        return build

    def embedder_of(self, stream: Stream) -> Embedder:
        """Returns what puts our kernels into a stream site by site. Raises `ProgramError` if none can go into it."""
        if stream.embedder is None:
            most_packed_bytes = self._request.job.settings.memory_bytes // 2
            sites = self.sites_to_embed(stream)
            stream.embedder = Embedder(stream.program, self.target_for(stream), sites, most_packed_bytes)
        return stream.embedder

    def target_for(self, stream: Stream) -> Target:
        return embedding_target(stream.program, self._threads)

    def sites_to_embed(self, stream: Stream) -> list[Site]:
        """Returns the sites that are to get our code, and notes in the stream why the others are not."""
        program = stream.program
        # What the call does not run cannot be timed. But a kernel that IREE fails on spoils the module wherever it is.
        if self._request.embedding != "auto" or self._trials.stock.status == "failed":
            return program.sites
        call = Call(program, self._request.job)
        reached = program.reachable(call.function)
        stream.why_not_embedded = call.why_unreached
        return [site for site in program.sites if site.function in reached]

    def _is_right(self, build: Build) -> bool:
        return build.status == "unverified" or self._trials.confirm(build)

    def _without_culprit(self, stream: Stream, failed: Build) -> Choice | None:
        """Returns a failed build's choice less the first kernel that spoils it, if that can be found in time."""
        right = next((choice for build, choice in stream.choices.items() if self._is_right(build)), None)
        if failed.status == "skipped" or right is None or stream.embedder is None:
            return None
        choice = stream.choices[failed]
        reasons = [failed.reason]

        def is_right(units: Sequence[Unit]) -> bool | None:
            if not self._budget.allows(failed.seconds_taken, SEARCH_END):
                return None
            name = f"the first {len(units)} of our kernels"
            part = self.attempt(name, stream, {**right, **{unit: choice[unit] for unit in units}})
            if not self._is_right(part):
                reasons.append(part.reason)
            return self._is_right(part)

        culprit = first_faulty([unit for unit in choice if unit not in right], is_right)
        if culprit is None:
            return None
        stream.embedder.refuse(culprit, f"with our kernel, the module is wrong or fails: {reasons[-1]}")
        return {unit: tuning for unit, tuning in choice.items() if unit is not culprit}
