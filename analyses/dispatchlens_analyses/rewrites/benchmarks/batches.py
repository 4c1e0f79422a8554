"""What all forms of a benchmark share: a function that repeats a dispatch as often as its argument says."""

from collections.abc import Sequence

from dispatchlens_analyses.rewrites.mlir_text import Constants, Spelling, block

# These make `iree-benchmark-module` pass its batch size, and divide the time by it.
_ATTRIBUTES = 'attributes {iree.abi.stub, iree.reflection = {iree.benchmark = "dispatch"}}'


# How many dispatches each loop of a batch puts in one submission. A submission for each would time the queue instead.
SUBMISSION_SIZES = (64, 8, 1)


def batch_function(name: str, body: Sequence[str], constants: Constants, spelling: Spelling) -> str:
    """Returns the public function of a benchmark. Its body finds the batch size in `%count`."""
    opening = f"{spelling.function} public @{name}(%batch_size: i32) {_ATTRIBUTES}"
    count = "%count = arith.index_cast %batch_size : i32 to index"
    return block(opening, [*constants.definitions, count, *body, spelling.function_return])


def counted_loop(turns: str, body: Sequence[str], constants: Constants) -> str:
    """Returns a loop that runs its body as often as the SSA value `turns` says."""
    return block(f"scf.for %turn = {constants.name(0)} to {turns} step {constants.name(1)}", body)


def submission_counts(constants: Constants) -> list[str]:
    """Returns the ops that divide `%count` dispatches into `%turns64` submissions of 64, and so on for each size."""
    lines = []
    remaining = "%count"
    for size in SUBMISSION_SIZES:
        lines.append(f"%turns{size} = arith.divui {remaining}, {constants.name(size)} : index")
        if size > 1:
            lines.append(f"%rest{size} = arith.remui {remaining}, {constants.name(size)} : index")
        remaining = f"%rest{size}"
    return lines
