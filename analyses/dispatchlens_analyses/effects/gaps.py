"""Which totals of a call are unknown, because its dry run did not evaluate all of its ops.

Each function returns 0, or an unknown that carries the reason. Adding that to a total makes the total unknown.
"""

import re
from collections.abc import Callable

from dispatchlens_analyses.host.dry_runs import DryRun
from dispatchlens_analyses.symbolic.nodes import Index, unknown
from dispatchlens_grammar.ops.spellings import GAP
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import STRING

# An op with one of these in its name may run kernels.
_WORK_MARKS = ("dispatch", "call", "execute", GAP)
# In these dialects, only the ops with such a name do. An op of any other dialect computes the tensors that it gives.
_IREE_DIALECTS = ("flow.", "stream.", "hal.", "util.", "io_parameters.")
_NON_SCALAR_TYPE = re.compile(r"!|tensor<|memref<")


def missed_work(run: DryRun) -> Index:
    """Returns an unknown if an op that was not evaluated may run kernels."""
    return _missed(run, _may_run_kernels)


def missed_memory(run: DryRun) -> Index:
    """Returns an unknown if an op that was not evaluated may allocate, copy or fill memory."""
    return _missed(run, lambda op: _may_run_kernels(op) or _handles_memory(op))


def _missed(run: DryRun, may_add_to_total: Callable[[Op], bool]) -> Index:
    missed = run.failure or next((gap for gap in run.gaps if gap.op and may_add_to_total(gap.op)), None)
    return unknown(missed.message) if missed else 0


def _may_run_kernels(op: Op) -> bool:
    if op.regions or any(mark in op.name for mark in _WORK_MARKS):
        return True
    return not op.name.startswith(_IREE_DIALECTS) and _handles_memory(op)


def _handles_memory(op: Op) -> bool:
    return "alloc" in op.name or _NON_SCALAR_TYPE.search(re.sub(STRING, "", op.own_text())) is not None
