"""Limits on a program's statistics, such as `dispatches > 200`."""

import operator
import re
from collections.abc import Callable
from typing import NamedTuple

from dispatchlens.comparing.outlines import sum_if_known
from dispatchlens.errors import UsageError
from dispatchlens.workspace.settings import scale_of
from dispatchlens_analyses.statistics.functions import FunctionStatistics
from dispatchlens_analyses.statistics.report import Statistics

_Metric = Callable[[Statistics], int | None]

_BUDGET = re.compile(
    r"\s*(?P<metric>[a-z_-]+)"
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
        return max(known, default=0) if len(known) == len(figures) else None

    return metric


_METRICS: dict[str, _Metric] = {
    "dispatches": lambda statistics: statistics.stream_aggregate.execution.dispatch_count,
    "submissions": lambda statistics: statistics.stream_aggregate.execution.submission_count,
    "fills": lambda statistics: statistics.stream_aggregate.execution.fill_count,
    "copies": lambda statistics: statistics.stream_aggregate.execution.copy_count,
    "executables": lambda statistics: statistics.stream_aggregate.executable.executable_count,
    "awaits": lambda statistics: statistics.stream_aggregate.synchronization.await_count,
    "constants": lambda statistics: statistics.stream_aggregate.globals.constant_size,
    "flops": _of_largest_call(lambda function: function.flops),
    "bytes": _of_largest_call(lambda function: sum_if_known([function.bytes_read, function.bytes_written])),
    "peak": _of_largest_call(lambda function: function.peak_transient_bytes),
}


class Budget(NamedTuple):
    """A condition on one metric that must not hold."""

    text: str
    metric: str
    relation: str
    limit: float

    def breach(self, statistics: Statistics) -> str | None:
        """Returns how the statistics break the budget, or None if they keep it. An unknown figure cannot keep it."""
        value = _METRICS[self.metric](statistics)
        if value is None:
            return f"'{self.text}' cannot be decided, as {self.metric} is not known; give dynamic sizes with --input"
        if _RELATIONS[self.relation](value, self.limit):
            return f"'{self.text}' holds: {self.metric} is {value}"
        return None


def parse_budget(text: str) -> Budget:
    """Returns the budget that a text such as `peak > 64mib` states. Raises `UsageError` if it states none."""
    match = _BUDGET.fullmatch(text.lower())
    if not match or match["metric"] not in _METRICS:
        advice = f"write one like 'dispatches > 200', with one of: {', '.join(_METRICS)}"
        raise UsageError(f"the budget '{text}' is not understood; {advice}")
    limit = float(match["number"]) * scale_of(match["prefix"], bool(match["binary"]))
    return Budget(text, match["metric"], match["relation"], limit)
