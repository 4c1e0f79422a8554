"""What an instrumented module declares: the ring, its initializer, and the function that IREE's tools read it with."""

from dispatchlens_analyses.captures import RING_CHUNK, chunk_header
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import on_clause
from dispatchlens_analyses.rewrites.mlir_text import Spelling, block, execution, initializer, spelling_of

# IREE's own names for the global and the function.
RING = "__dispatch_instrumentation"
QUERY = "__query_instruments"

RING_TYPE = "!stream.resource<external>"
_SIZED_RING_TYPE = f"{RING_TYPE}{{%size}}"


def ring_declarations(program: Program, padded_size: int, table: bytes) -> list[str]:
    """Returns the text of the three declarations. `table` is the chunk that lists the sites."""
    spelling = spelling_of(program)
    on = on_clause(program.sites[0].op)
    return [
        f"util.global public @{RING} : {RING_TYPE}",
        cleared_buffer_initializer(RING, padded_size, on, spelling),
        _query_function(padded_size, table, on, spelling),
    ]


def cleared_buffer_initializer(variable: str, size: int, on: str, spelling: Spelling) -> str:
    """Returns an initializer that allocates a buffer, clears it, and stores it to a global."""
    fill = f"stream.cmd.fill %zero, %captured[%start for %size] : i32 -> {_SIZED_RING_TYPE}"
    lines = [
        "%zero = arith.constant 0 : i32",
        "%start = arith.constant 0 : index",
        f"%size = arith.constant {size} : index",
        f"%ring = stream.resource.alloc uninitialized{on} : {_SIZED_RING_TYPE}",
        execution(f"%filled = stream.cmd.execute{on} with(%ring as %captured: {_SIZED_RING_TYPE})", [fill]),
        f"%ready = stream.timepoint.await %filled => %ring : {_SIZED_RING_TYPE}",
        f"util.global.store %ready, @{variable} : {RING_TYPE}",
    ]
    return initializer(lines, spelling)


def _query_function(padded_size: int, table: bytes, on: str, spelling: Spelling) -> str:
    """Returns a function that appends the two pieces of a capture to a list: all before the ring, and the ring."""
    prefix = table + chunk_header(RING_CHUNK, padded_size)
    lines = [
        "%one = arith.constant 1 : index",
        "%two = arith.constant 2 : index",
        f"%size = arith.constant {padded_size} : index",
        f'%table = util.buffer.constant : !util.buffer = dense<"0x{prefix.hex().upper()}"> : vector<{len(prefix)}xi8>',
        f"%ring = util.global.load @{RING} : {RING_TYPE}",
        f"%view = stream.tensor.export{on} %ring : tensor<{padded_size}xi8> in {_SIZED_RING_TYPE} -> !hal.buffer_view",
        "%first = util.list.size %pieces : !util.list<?>",
        "%second = arith.addi %first, %one : index",
        "%length = arith.addi %first, %two : index",
        "util.list.resize %pieces, %length : !util.list<?>",
        "util.list.set %pieces[%first], %table : !util.buffer -> !util.list<?>",
        "util.list.set %pieces[%second], %view : !hal.buffer_view -> !util.list<?>",
        spelling.function_return,
    ]
    return block(f"{spelling.function} public @{QUERY}(%pieces: !util.list<?>)", lines)
