"""The transient memory that a function takes from its caller, as `iree.abi.transients` asks."""

import re
from collections.abc import Sequence

from dispatchlens_analyses.host.arguments import Shape
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.model.declarations import reflection_of
from dispatchlens_analyses.model.program import Program
from dispatchlens_grammar.tree import Op

_ARGUMENT = re.compile(r"%input(\d{1,4}): !hal\.buffer \{[^}]*iree\.abi\.transients")


def transients_position(function: Op) -> int | None:
    """Returns which of a function's inputs is the buffer for its transients, if any is."""
    match = _ARGUMENT.search(reflection_of(function).get("iree.abi.declaration", ""))
    return int(match[1]) if match else None


def transients_size(program: Program, function: Op, shapes: Sequence[Shape]) -> int | None:
    """Returns how many bytes a call with these inputs needs, if the function's companion can say.

    Before the stream phase there is no companion, and our planner allocates the transients itself.
    """
    reference = reflection_of(function).get("iree.abi.transients.size")
    if reference is None:
        return 0
    companion = program.lookup(reference, function)
    results = dry_run(program, companion, {companion.symbol or "": shapes}).results if companion else ()
    return results[0] if results and isinstance(results[0], int) else None
