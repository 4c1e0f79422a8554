"""The host code of a benchmark in stream ops: one submission for each dispatch of the batch."""

from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.rewrites.benchmarks.batches import batch_function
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
    """Returns a loop in which each submission waits for the one before.

    The loop is made of branches, because IREE does not lower an `scf.for` that carries a timepoint.
    """
    on = on_clause(dispatch.op)
    buffer_type = f"{_VARIABLE}{{{constants.name(slots_of(dispatch).size)}}}"
    submission = execution(
        f"%after = stream.cmd.execute{on} await(%before) => with(%buffer as %slots: {buffer_type})",
        [stream_dispatch(dispatch, "%slots", buffer_type, constants)],
    )
    return [
        f"%buffer = util.global.load {variable} : {_VARIABLE}",
        "%start = stream.timepoint.immediate => !stream.timepoint",
        f"cf.br ^batch({constants.name(0)}, %start : index, !stream.timepoint)",
        "^batch(%turn: index, %before: !stream.timepoint):",
        "%more = arith.cmpi slt, %turn, %count : index",
        "cf.cond_br %more, ^submit, ^done",
        "^submit:",
        submission,
        f"%next = arith.addi %turn, {constants.name(1)} : index",
        "cf.br ^batch(%next, %after : index, !stream.timepoint)",
        "^done:",
        *_await_and_store("%before", variable, buffer_type),
    ]


def _await_and_store(timepoint: str, variable: str, buffer_type: str) -> list[str]:
    return [
        f"%ready = stream.timepoint.await {timepoint} => %buffer : {buffer_type}",
        f"util.global.store %ready, {variable} : {_VARIABLE}",
    ]
