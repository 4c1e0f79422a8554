"""The host code of a benchmark in stream ops: loops around submissions that each repeat the dispatch."""

from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.rewrites.benchmarks.batches import SUBMISSION_SIZES, batch_function, submission_counts
from dispatchlens_analyses.rewrites.devices import on_clause
from dispatchlens_analyses.rewrites.mlir_text import Constants, Spelling, execution, initializer
from dispatchlens_analyses.rewrites.site_text import slots_of, stream_dispatch

_VARIABLE = "!stream.resource<variable>"


def stream_form(name: str, dispatch: Dispatch, spelling: Spelling) -> str:
    """Returns a global for the buffer, the initializer that fills it, and the benchmark's function."""
    variable = f"@{name}_buffer"
    constants = Constants()
    body = _batch(variable, dispatch, constants)
    parts = [
        f"util.global private mutable {variable} : {_VARIABLE}",
        initializer(_setup(variable, dispatch), spelling),
        batch_function(name, body, constants, spelling),
    ]
    return "\n".join(parts)


def _setup(variable: str, dispatch: Dispatch) -> list[str]:
    """Returns the ops that allocate the buffer and fill it with zeros, which are valid indices and no denormals."""
    constants = Constants()
    on = on_clause(dispatch.op)
    size = constants.name(slots_of(dispatch).size)
    buffer_type = f"{_VARIABLE}{{{size}}}"
    pattern = constants.name(0, "i32")
    fill = f"stream.cmd.fill {pattern}, %slots[{constants.name(0)} for {size}] : i32 -> {buffer_type}"
    return [
        *constants.definitions,
        f"%buffer = stream.resource.alloc uninitialized{on} : {buffer_type}",
        execution(f"%filled = stream.cmd.execute{on} with(%buffer as %slots: {buffer_type})", [fill]),
        *_await_and_store("%filled", variable, buffer_type),
    ]


def _batch(variable: str, dispatch: Dispatch, constants: Constants) -> list[str]:
    """Returns a loop for each size of submission. Each submission waits for the one before.

    The loops are made of branches, because IREE does not lower an `scf.for` that carries a timepoint. The commands of
    a `stream.cmd.execute` run in order, and IREE neither merges nor drops them.
    """
    on = on_clause(dispatch.op)
    buffer_type = f"{_VARIABLE}{{{constants.name(slots_of(dispatch).size)}}}"
    command = stream_dispatch(dispatch, "%slots", buffer_type, constants)
    lines = [
        f"%buffer = util.global.load {variable} : {_VARIABLE}",
        *submission_counts(constants),
        "%start = stream.timepoint.immediate => !stream.timepoint",
    ]
    latest = "%start"
    for size in SUBMISSION_SIZES:
        opening = (
            f"%after{size} = stream.cmd.execute{on} await(%before{size}) => with(%buffer as %slots: {buffer_type})"
        )
        lines += [
            f"cf.br ^loop{size}({constants.name(0)}, {latest} : index, !stream.timepoint)",
            f"^loop{size}(%turn{size}: index, %before{size}: !stream.timepoint):",
            f"%more{size} = arith.cmpi slt, %turn{size}, %turns{size} : index",
            f"cf.cond_br %more{size}, ^submit{size}, ^done{size}",
            f"^submit{size}:",
            execution(opening, [command] * size),
            f"%next{size} = arith.addi %turn{size}, {constants.name(1)} : index",
            f"cf.br ^loop{size}(%next{size}, %after{size} : index, !stream.timepoint)",
            f"^done{size}:",
        ]
        latest = f"%before{size}"
    return [*lines, *_await_and_store(latest, variable, buffer_type)]


def _await_and_store(timepoint: str, variable: str, buffer_type: str) -> list[str]:
    return [
        f"%ready = stream.timepoint.await {timepoint} => %buffer : {buffer_type}",
        f"util.global.store %ready, {variable} : {_VARIABLE}",
    ]
