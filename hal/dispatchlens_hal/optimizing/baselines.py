"""Compiles and runs IREE's own kernels, which the other builds are checked against and must beat.

They can be very slow, or fail. So they have an allowance of their own beside the budget, and our device answers alone
where they cannot.
"""

import contextlib
import functools
import math
import re
import time
from collections.abc import Iterator

from dispatchlens_hal.iree.tools import IreeError, IreeTimeoutError
from dispatchlens_hal.optimizing.budgets import Budget
from dispatchlens_hal.optimizing.building import Builder
from dispatchlens_hal.optimizing.candidates import STOCK
from dispatchlens_hal.optimizing.judging import Judge, Witness
from dispatchlens_hal.optimizing.running import FEWEST_REPETITIONS, ModuleRunner, PreparedCalls
from dispatchlens_hal.optimizing.streams import Stream
from dispatchlens_hal.optimizing.trials import Build, Trials
from dispatchlens_hal.protocol.arrays import NumpyArray

_LEAST_ALLOWANCE = 30.0
_LEAST_RUN_LIMIT = 10.0
_SLOW_FACTOR = 4  # A call that takes up to this many times as long as ours is large, and not slow.
_MENDED = "IREE's kernels, and ours where it fails"
_PRINTED_SYMBOL = re.compile(r'sym_name = "([^"]+)"')


class Baseline:
    """The stock module or, if IREE cannot compile some kernels, the module that has ours at only those sites."""

    def __init__(self, builder: Builder, trials: Trials, budget: Budget, stream: Stream) -> None:
        self._builder = builder
        self._trials = trials
        self._budget = budget
        self._stream = stream
        is_replaceable = builder.why_not_embedding(stream) is None
        self._seconds_left = max(budget.seconds, _LEAST_ALLOWANCE) if is_replaceable else math.inf
        self._build = self._compile(STOCK.name, is_mended=False)
        stream.uncompilable = self._exports_named_in(self._build.failure)
        self._runs: _Runs | None = None

    def mend(self) -> None:
        """Compiles the module again with our kernels where IREE failed, if there is time. It is a second opinion."""
        stream = self._stream
        if not stream.uncompilable or self._builder.why_not_embedding(stream):
            return
        with self._budget.apart():
            has_ours = stream.uncompilable <= {unit.export.name for unit in self._builder.embedder_of(stream).units}
        if has_ours and self._build.seconds_taken < self._seconds_left:
            self._build = self._compile(_MENDED, is_mended=True)

    def witness(self, runner: ModuleRunner, ours: Build | None) -> Witness | None:
        """Returns what gives the judge the outputs of IREE's kernels, or None if they did not compile."""
        if self._build.status != "unverified":
            return None
        replacement = ours if ours and ours.status == "unverified" else None
        self._runs = _Runs(runner, self._build, replacement, self._seconds_left)
        if self._build is self._trials.stock:
            return Witness(STOCK.name, self._runs.outputs)
        own_sites = {site for unit in self._stream.choices[self._build] for site in unit.sites}
        sites = frozenset(site.op.start for site in self._stream.program.sites if site.op not in own_sites)
        return Witness("IREE", self._runs.outputs, sites)

    def conclude(self, judge: Judge, has_rival: bool) -> None:
        """Gives the build its status and its times, once the judge has heard it."""
        build = self._build
        if self._runs is None:
            return
        if judge.witness_failure:
            build.fail(judge.witness_failure)
            return
        build.checks = judge.witness_checks
        build.status, build.reason = ("differs", judge.stock_fault.with_line()) if judge.stock_fault else ("ok", None)
        build.is_confirmed = judge.stock_fault is None and self._runs.has_made_all
        with self._budget.apart():
            self._trials.time(build)
            if has_rival and self._runs.has_time_for(2 * FEWEST_REPETITIONS):
                self._trials.export_times(build)
        build.export_times = build.export_times or {}

    def _compile(self, name: str, is_mended: bool) -> Build:
        stream = self._stream
        units = stream.embedder.units if is_mended and stream.embedder else []
        choice = {unit: unit.remembered_tuning() for unit in units if unit.export.name in stream.uncompilable}
        with self._budget.apart():
            build = self._builder.compile(name, stream, choice, _limit(self._seconds_left))
        self._seconds_left -= build.seconds_taken
        return build

    def _exports_named_in(self, failure: IreeError | None) -> set[str]:
        """Returns the exports that the compiler's errors are about. It prints each function that it fails on."""
        printed = set(_PRINTED_SYMBOL.findall(failure.output or "")) if failure else set()
        program = self._stream.program
        return printed and printed & {export.name for export in map(program.export_at, program.sites) if export}


class _Runs:
    """Runs the baseline while its allowance lasts, and beyond that if `replacement` is not much faster."""

    def __init__(self, runner: ModuleRunner, build: Build, replacement: Build | None, seconds: float) -> None:
        self.has_made_all = True
        """Whether it has made every call that it was asked for."""
        self._runner = runner
        self._build = build
        self._replacement = replacement
        self._seconds_left = seconds if replacement else math.inf
        self._tuning_call: PreparedCalls | None = None

    def outputs(self, calls: PreparedCalls, may_decline: bool) -> list[NumpyArray] | None:
        """Returns the outputs of some calls, or None if there is no time. The tuning call comes first."""
        if self._tuning_call is None:
            self._tuning_call = calls
            return self._first_outputs(calls)
        if may_decline and not self.has_time_for(1 + FEWEST_REPETITIONS):  # The timing is still to come.
            self.has_made_all = False
            return None
        with self._spending():
            return self._runner.outputs(self._build.binary, calls)

    def has_time_for(self, call_count: int) -> bool:
        seconds = self._runner.first_run_seconds[self._build.binary]
        return call_count * seconds <= self._seconds_left or seconds <= _SLOW_FACTOR * self._our_seconds

    def _first_outputs(self, calls: PreparedCalls) -> list[NumpyArray]:
        """Stops a run that is so slow that the allowance would not suffice to time it."""
        limit = max(self._seconds_left / (1 + FEWEST_REPETITIONS), _LEAST_RUN_LIMIT)
        with self._spending():
            try:
                return self._runner.outputs(self._build.binary, calls, _limit(limit))
            except IreeTimeoutError:
                if _SLOW_FACTOR * self._our_seconds <= limit:
                    raise
            return self._runner.outputs(self._build.binary, calls, _limit(_SLOW_FACTOR * self._our_seconds))

    @functools.cached_property
    def _our_seconds(self) -> float:
        """How long the replacement takes for the tuning call. It is infinite if that fails."""
        if self._replacement and self._tuning_call:
            with contextlib.suppress(IreeError):
                self._runner.outputs(self._replacement.binary, self._tuning_call)
                return self._runner.first_run_seconds[self._replacement.binary]
        return math.inf

    @contextlib.contextmanager
    def _spending(self) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self._seconds_left -= time.monotonic() - start


def _limit(seconds: float) -> float | None:
    return None if math.isinf(seconds) else math.ceil(seconds)
