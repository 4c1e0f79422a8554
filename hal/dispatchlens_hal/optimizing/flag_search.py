"""Compiles an input program under other sets of IREE's flags, with IREE's kernels and with ours."""

import gc
import re
import time
from collections.abc import Sequence

from dispatchlens_analyses.model.program import program_of
from dispatchlens_analyses.model.targets import stated_targets
from dispatchlens_grammar.document import Document
from dispatchlens_hal.iree.tools import IreeError, IreeTimeoutError
from dispatchlens_hal.optimizing.budgets import SEARCH_END, Budget
from dispatchlens_hal.optimizing.building import Builder
from dispatchlens_hal.optimizing.candidates import FLAG_SETS, FlagSet, flag_name
from dispatchlens_hal.optimizing.choosing import KernelTimes
from dispatchlens_hal.optimizing.contenders import ranked, worth_keeping
from dispatchlens_hal.optimizing.graph_search import GraphSearch
from dispatchlens_hal.optimizing.streams import Stream
from dispatchlens_hal.optimizing.trials import Build, Trials
from dispatchlens_hal.protocol.progress import Activity
from dispatchlens_hal.protocol.requests import InputProgram, OptimizeRequest

_NO_TIME = "the budget was used up"
_CLEAR_LEAD = 2  # If our kernels are this much faster than stock IREE, other flags are likelier to help them.


class FlagSearch:
    """Tries the sets of flags while the budget lasts, and holds the streams that may still be needed."""

    def __init__(
        self,
        request: OptimizeRequest,
        builder: Builder,
        trials: Trials,
        budget: Budget,
        stock: Stream,
        graphs: GraphSearch,
    ) -> None:
        self.streams = [stock]
        self._request = request
        self._builder = builder
        self._trials = trials
        self._budget = budget
        self._stock = stock
        self._graphs = graphs
        self._lowering_seconds = 0.0  # What the last set took to reach the stream phase.

    def run(self, source: InputProgram) -> None:
        flag_sets = self._usable_sets()
        fastest = next((build for build in ranked(self._trials) if build.site_count), None)
        ours = fastest if fastest and _CLEAR_LEAD * fastest.time < self._trials.stock.time else None
        if ours:
            flag_sets.sort(key=lambda flag_set: not flag_set.helps_our_kernels)
        for flag_set in flag_sets:
            self._try(flag_set, source, ours if flag_set.helps_our_kernels else None)
            self._forget_losers()

    def fastest_with_our_kernels(self) -> tuple[Stream, Build] | None:
        builds = (build for build in ranked(self._trials) if build.site_count)
        return next(((stream, build) for build in builds for stream in self.streams if build in stream.choices), None)

    def explain(self, builds: Sequence[Build]) -> None:
        """Gives builds the account of their sites, which needs their stream."""
        for stream in self.streams:
            self._explain(stream, builds)

    def _usable_sets(self) -> list[FlagSet]:
        """Returns the sets that the compiler has, that suit the target, and that change none of the user's flags."""
        user_flags = self._request.tools.compile_flags
        offered = self._request.tools.run("iree-compile", "--help-hidden").decode("utf-8", "replace")
        is_for_cpu = all(target.is_cpu for target in stated_targets(self._stock.program))
        usable = []
        for flag_set in FLAG_SETS:
            names = set(map(flag_name, flag_set.flags_beside(user_flags)))
            is_offered = all(re.search(rf"{name}[\s=]", offered) for name in names)
            if is_offered and not names & set(map(flag_name, user_flags)) and (is_for_cpu or not flag_set.is_for_cpu):
                usable.append(flag_set)
        return usable

    def _try(self, flag_set: FlagSet, source: InputProgram, leader: Build | None) -> None:
        """Tries a set. If a build with our kernels is the clear `leader`, IREE's kernels are not compiled for it."""
        stream = self._lowered(flag_set, source, (leader or self._trials.stock).seconds_taken)
        if stream is None:
            return
        self.streams.append(stream)
        if leader is None:
            build = self._builder.attempt(flag_set.name, stream, {})
            # Where IREE's own kernels are wrong, ours may mend the module.
            is_promising = flag_set.helps_our_kernels or build in ranked(self._trials)[:1]
            if build.status not in ("ok", "differs") or not is_promising:
                return
        if self._graphs.leader:
            self._graphs.try_stream(stream)
        elif ours := self._builder.compile_ours(stream):
            self._builder.check_ours(stream, ours)

    def _lowered(self, flag_set: FlagSet, source: InputProgram, build_seconds: float) -> Stream | None:
        """Returns the program under a set, if that differs and leaves time for a build. Otherwise it lists why not."""
        tools = self._request.tools
        own_flags = flag_set.flags_beside(tools.compile_flags)
        seconds_left = self._budget.left(SEARCH_END) - build_seconds
        if seconds_left <= self._lowering_seconds:
            self._trials.add(flag_set.name, own_flags).reason = _NO_TIME
            return None
        self._budget.report(Activity(doing=f"trying {flag_set.name}"))
        flags = [*source.flags, *own_flags, "--compile-to=stream", "--mlir-print-debuginfo"]
        start = time.monotonic()
        try:
            text = tools.run("iree-compile", *flags, "-", stdin=source.text, timeout=seconds_left)
        except IreeTimeoutError:
            self._trials.add(flag_set.name, own_flags).reason = _NO_TIME
            return None
        except IreeError as error:
            self._trials.add(flag_set.name, own_flags).fail(error)
            return None
        self._lowering_seconds = time.monotonic() - start
        text = text.replace(b'"<stdin>"', source.quoted_path.encode())
        if text == self._stock.text and not flag_set.is_for_cpu:
            self._trials.add(flag_set.name, own_flags).reason = "it changes nothing in this program"
            return None
        return Stream(flag_set, program_of(Document(text, self._request.job.compiled_from).chunks[0]))

    def _forget_losers(self) -> None:
        """Frees the files of builds that cannot win, and the streams that no further build will be made from."""
        kept = worth_keeping(self._trials, self._request.embedding)
        self._graphs.forget_all_but(kept)
        needed = [self._stock]
        if start := self.fastest_with_our_kernels():
            needed.append(start[0])
            kept += start[0].choices
        dropped = [stream for stream in self.streams if stream not in needed]
        self.streams = list(dict.fromkeys(needed))
        is_any_dropped = bool(dropped)
        while dropped:
            self._explain(dropped.pop(), kept)
        self._trials.remove_files_but_for(kept)
        if is_any_dropped:
            gc.collect()  # A program's ops refer to each other, and so only the collector frees its text.

    def _explain(self, stream: Stream, builds: Sequence[Build]) -> None:
        for build in stream.choices.keys() & set(builds):
            build.sites = KernelTimes(self._trials, stream).explained(build)
