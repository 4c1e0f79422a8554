"""What all forms of a benchmark share: a function that repeats a dispatch as often as its argument says."""

from collections.abc import Sequence

from dispatchlens_analyses.rewrites.mlir_text import Constants, Spelling, block

# These make `iree-benchmark-module` pass its batch size, and divide the time by it.
_ATTRIBUTES = 'attributes {iree.abi.stub, iree.reflection = {iree.benchmark = "dispatch"}}'


def batch_function(name: str, body: Sequence[str], constants: Constants, spelling: Spelling) -> str:
    """Returns the public function of a benchmark. Its body finds the batch size in `%count`."""
    opening = f"{spelling.function} public @{name}(%batch_size: i32) {_ATTRIBUTES}"
    count = "%count = arith.index_cast %batch_size : i32 to index"
    return block(opening, [*constants.definitions, count, *body, spelling.function_return])


def batch_loop(body: Sequence[str], constants: Constants) -> str:
    """Returns a loop that runs its body `%count` times."""
    return block(f"scf.for %turn = {constants.name(0)} to %count step {constants.name(1)}", body)
