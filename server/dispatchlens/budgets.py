"""Limits on a program's statistics, such as `dispatches > 200`."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from dispatchlens.errors import UsageError

Json = dict[str, Any]
_BUDGET = re.compile(
    r"\s*([a-z_-]+)\s*(>=|<=|==|!=|>|<)\s*(\d+(?:\.\d+)?(?:e\d{1,2})?)\s*([kmgt]?)(i?)(?:b|flops?)?\s*"
)
_TESTS = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}


def _counted(group: str, key: str) -> Callable[[Json], int | None]:
    return lambda report: report["stream-aggregate"][group][key]


def _per_call(*keys: str) -> Callable[[Json], int | None]:
    """Of the public function for which it is largest."""

    def largest(report: Json) -> int | None:
        figures = [[entry[key] for key in keys] for entry in report["functions"] if entry["kind"] == "public"]
        return None if any(None in each for each in figures) else max(map(sum, figures), default=0)

    return largest


METRICS = {
    **{
        name: _counted("execution", f"{kind}-count")
        for name, kind in (
            ("dispatches", "dispatch"),
            ("submissions", "submission"),
            ("fills", "fill"),
            ("copies", "copy"),
        )
    },
    "executables": _counted("executable", "executable-count"),
    "awaits": _counted("synchronization", "await-count"),
    "constants": _counted("global", "constant-size"),
    "flops": _per_call("flops"),
    "bytes": _per_call("bytes_read", "bytes_written"),
    "peak": _per_call("peak_transient_bytes"),
}


class Budget(NamedTuple):
    text: str
    metric: str
    test: str
    limit: float

    def breach(self, report: Json) -> str | None:
        """A figure that is not known cannot be shown to be within its budget."""
        value = METRICS[self.metric](report)
        if value is None:
            return f"'{self.text}' cannot be decided, as {self.metric} is not known; give dynamic sizes with --input"
        return f"'{self.text}' holds: {self.metric} is {value}" if _TESTS[self.test](value, self.limit) else None


def parse_budget(text: str) -> Budget:
    found = _BUDGET.fullmatch(text.lower())
    if not found or found[1] not in METRICS:
        raise UsageError(
            f"the budget '{text}' is not understood; write one like 'dispatches > 200', with one of: "
            f"{', '.join(METRICS)}"
        )
    return Budget(
        text, found[1], found[2], float(found[3]) * (1024 if found[5] else 1000) ** " kmgt".index(found[4] or " ")
    )
