"""Limits on a program's statistics, such as `dispatches > 200`."""

import operator
import re
from collections.abc import Callable
from typing import NamedTuple

from dispatchlens.comparing.totals import sum_if_known
from dispatchlens.errors import UsageError
from dispatchlens.workspace.settings import scale_of
from dispatchlens_analyses.statistics.functions import FunctionStatistics
from dispatchlens_analyses.statistics.memory_needs import MemoryNeeds
from dispatchlens_analyses.statistics.whole_program import Statistics

_Metric = Callable[[Statistics], int | None]

_BUDGET = re.compile(
    r"\s*(?P<metric>[a-z_]+)"
    r"\s*(?P<relation>>=|<=|==|!=|>|<)"
    r"\s*(?P<number>\d+(?:\.\d+)?(?:e\d{1,2})?)"
    r"\s*(?P<prefix>[kmgt]?)(?P<binary>i?)(?:b|flops?)?\s*"
)
_RELATIONS = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}


def _of_largest_call(figure_of: Callable[[FunctionStatistics], int | None]) -> _Metric:
    """Returns a metric that takes a figure from the public function for which it is largest."""

    def metric(statistics: Statistics) -> int | None:
        figures = [figure_of(function) for function in statistics.functions if function.kind == "public"]
        known = [figure for figure in figures if figure is not None]
        return max(known, default=None) if len(known) == len(figures) else None

    return metric


def _of_memory(figure_of: Callable[[MemoryNeeds], int | None]) -> _Metric:
    return _of_largest_call(lambda function: figure_of(function.memory) if function.memory else None)


def _at_load(figure_of: Callable[[FunctionStatistics], int | None]) -> _Metric:
    """Returns a metric that adds up a figure over the initializers."""
    return lambda statistics: sum_if_known(
        figure_of(function) for function in statistics.functions if function.kind == "initializer"
    )


def _cumulative_transients(statistics: Statistics) -> int | None:
    return None if statistics.transient_size_is_minimum else statistics.stream_aggregate.execution.transient_memory_size


_METRICS: dict[str, _Metric] = {
    # IREE's counts of ops.
    "dispatches": lambda statistics: statistics.stream_aggregate.execution.dispatch_count,
    "submissions": lambda statistics: statistics.stream_aggregate.execution.submission_count,
    "fills": lambda statistics: statistics.stream_aggregate.execution.fill_count,
    "copies": lambda statistics: statistics.stream_aggregate.execution.copy_count,
    "collectives": lambda statistics: statistics.collectives,
    "async_calls": lambda statistics: statistics.stream_aggregate.execution.call_count,
    "executables": lambda statistics: statistics.stream_aggregate.executable.executable_count,
    "awaits": lambda statistics: statistics.stream_aggregate.synchronization.await_count,
    "constants": lambda statistics: statistics.stream_aggregate.globals.constant_size,
    "variables": lambda statistics: sum_if_known(each.bytes for each in statistics.globals if each.kind == "variable"),
    "cumulative_transients": _cumulative_transients,
    # What a call executes.
    "call_dispatches": _of_largest_call(lambda function: function.dispatches),
    "call_copies": _of_largest_call(lambda function: function.copies),
    "call_fills": _of_largest_call(lambda function: function.fills),
    "flops": _of_largest_call(lambda function: function.flops),
    "bytes": _of_largest_call(lambda function: sum_if_known([function.bytes_read, function.bytes_written])),
    "bytes_read": _of_largest_call(lambda function: function.bytes_read),
    "bytes_written": _of_largest_call(lambda function: function.bytes_written),
    "bytes_copied": _of_largest_call(lambda function: function.bytes_copied),
    "bytes_filled": _of_largest_call(lambda function: function.bytes_filled),
    # What a call needs.
    "memory": _of_memory(lambda needs: needs.call),
    "weights": _of_memory(lambda needs: needs.weights),
    "state": _of_memory(lambda needs: needs.state),
    "inputs": _of_memory(lambda needs: needs.inputs),
    "results": _of_memory(lambda needs: needs.results),
    "transients": _of_memory(lambda needs: needs.transients),
    "peak": _of_largest_call(lambda function: function.peak_transient_bytes),
    # What loading the module executes and needs.
    "load_dispatches": _at_load(lambda function: function.dispatches),
    "load_flops": _at_load(lambda function: function.flops),
    "load_peak": _of_memory(lambda needs: needs.load_peak),
}


class Budget(NamedTuple):
    """A condition on one metric that must not hold."""

    text: str
    metric: str
    relation: str
    limit: float

    def breach(self, statistics: Statistics, has_gaps: bool) -> str | None:
        """Returns how the statistics break the budget, or None if they keep it.

        An unknown figure cannot keep it, and neither can a program of which parts are left out.
        """
        value = _METRICS[self.metric](statistics)
        if value is None:
            return f"'{self.text}' cannot be decided, as {self.metric} is not known; give dynamic sizes with --input"
        if _RELATIONS[self.relation](value, self.limit):
            return f"'{self.text}' holds: {self.metric} is {value}"
        if has_gaps:
            return f"'{self.text}' cannot be decided, as parts of the program are left out"
        return None


def parse_budget(text: str) -> Budget:
    """Returns the budget that a text such as `peak > 64mib` states. Raises `UsageError` if it states none."""
    match = _BUDGET.fullmatch(text.lower())
    if not match or match["metric"] not in _METRICS:
        advice = f"write one like 'dispatches > 200', with one of: {', '.join(_METRICS)}"
        raise UsageError(f"the budget '{text}' is not understood; {advice}")
    limit = float(match["number"]) * scale_of(match["prefix"], bool(match["binary"]))
    return Budget(text, match["metric"], match["relation"], limit)
