"""Emits a driver: one entry for IREE's runtime that runs many stages, with a spinning barrier between its phases.

IREE puts its workers to sleep between two dispatches, and waking them costs more than a small stage does. So a whole
graph is one dispatch, with a workgroup for each thread. A thread takes the workgroups of its own share of a stage
first, which keeps its rows in its own cache, and then those that the others have not begun. It waits only for work
that a running thread has taken, so a driver also ends if IREE runs its workgroups one after another.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from llvmlite import ir

from dispatchlens_analyses.kernels.ir import Kernel
from dispatchlens_analyses.rewrites.embedding.graph_calls import GraphCall, word_count
from dispatchlens_analyses.symbolic.nodes import Constant, Index, Parameter
from dispatchlens_hal.compiler.emit import memory
from dispatchlens_hal.compiler.emit.buffers import StageArguments
from dispatchlens_hal.compiler.emit.entries import STAGE_WITH_KEPT_ARENA, linked_function
from dispatchlens_hal.compiler.emit.expressions import Expressions
from dispatchlens_hal.compiler.emit.instructions import I8, I32, I64, POINTER, VOID, Instructions, Value
from dispatchlens_hal.compiler.plans import Plan
from dispatchlens_hal.compiler.stages import Schedule, place_temporaries
from dispatchlens_hal.compiler.target import Instruments, Target

WORK = 0
PACKED = 1
_WORD_BYTES = 8
_LINE_BYTES = 128  # Two cache lines, since processors fetch them in pairs.
_NO_MEMORY = ir.Constant(POINTER, None)
_YIELD_HINT = 1


class Address(NamedTuple):
    """A place in one of a driver's bindings: `WORK`, `PACKED`, or a resource after them."""

    binding: int
    offset: Index


class StageCall(NamedTuple):
    """All workgroups of one stage."""

    symbol: str
    workgroups: Index
    bindings: Mapping[int, Address]
    operands: Mapping[Parameter, Parameter | Constant]
    """The driver's parameter, or the number, for each of the stage's parameters."""
    shared_arena: Address
    kept_arena: Address


class Driver(NamedTuple):
    call: GraphCall
    phases: Sequence[Sequence[StageCall]]
    """The stages of a phase may run at the same time."""
    private_start: Index
    """Where the private arenas of the threads begin in the work area."""
    private_bytes: Index


def counter_bytes(stage_count: int, threads: int) -> int:
    """Returns the size of the counters at the start of the work area: what is done, and what is taken of each share."""
    return _LINE_BYTES + threads * _row_bytes(stage_count)


def _row_bytes(stage_count: int) -> int:
    return -(-stage_count * _WORD_BYTES // _LINE_BYTES) * _LINE_BYTES


def emit_drivers(drivers: Sequence[Driver], target: Target) -> str:
    """Returns the LLVM IR of some drivers. The functions of their stages are in other objects."""
    module = ir.Module()
    take_workgroups = _emit_taking(module, target)
    wait = _emit_waiting(module, target)
    for driver in drivers:
        _emit_driver(module, driver, target, take_workgroups, wait)
    return str(module)


def _helper(module: Value, name: str, result: Value, arguments: Sequence[Value]) -> Value:
    function = ir.Function(module, ir.FunctionType(result, arguments), name)
    function.linkage = "internal"
    function.attributes.add("nounwind")
    return function


def _emit_taking(module: Value, target: Target) -> Value:
    """Emits the function that runs workgroups of a stage until all are taken, and adds those to a tally."""
    types = [POINTER, I64, POINTER, I64, POINTER, POINTER, POINTER, POINTER, POINTER, I64, POINTER]
    function = _helper(module, "take_workgroups", VOID, types)
    stage, count, counters, row_bytes, bindings, parameters, private, shared, kept, thread, tally = function.args
    stage.type = STAGE_WITH_KEPT_ARENA.as_pointer()
    code = Instructions(function, target)
    threads = code.index(target.threads)

    def share_start(owner: Value) -> Value:
        return code.sdiv(code.add(code.mul(count, owner), code.index(target.threads - 1)), threads)

    with code.counting(code.index(0), threads) as turn:
        owner = code.urem(code.add(thread, turn), threads)
        start = share_start(owner)
        length = code.sub(share_start(code.add(owner, code.index(1))), start)
        counter = code.element(counters, code.mul(owner, row_bytes), I8)
        looking, taking, running, after = (code.append_basic_block() for _ in range(4))
        code.branch(looking)
        # Looking first keeps a thread from taking away the cache line of a share that is used up.
        code.position_at_end(looking)
        taken = code.load_atomic(counter, "monotonic", _WORD_BYTES, typ=I64)
        code.cbranch(code.icmp_signed("<", taken, length), taking, after)
        code.position_at_end(taking)
        number = code.atomic_rmw("add", counter, code.index(1), "monotonic")
        code.cbranch(code.icmp_signed("<", number, length), running, after)
        code.position_at_end(running)
        workgroup = code.add(start, number)
        code.call(stage, StageArguments(bindings, parameters, workgroup, private, shared, _NO_MEMORY, thread, kept))
        code.store(code.add(code.load(tally, typ=I64), code.index(1)), tally)
        code.branch(looking)
        code.position_at_end(after)
    code.ret_void()
    return function


def _emit_waiting(module: Value, target: Target) -> Value:
    """Emits the function that reports a thread's tally, and waits until a number of workgroups are done."""
    function = _helper(module, "wait", VOID, [POINTER, POINTER, I64])
    done, tally, awaited = function.args
    code = Instructions(function, target)
    own = code.load(tally, typ=I64)
    code.store(code.index(0), tally)
    with code.if_then(code.icmp_signed(">", own, code.index(0))):
        code.atomic_rmw("add", done, own, "release")
    looking, pausing, after = (code.append_basic_block() for _ in range(3))
    code.branch(looking)
    code.position_at_end(looking)
    code.cbranch(
        code.icmp_signed("<", code.load_atomic(done, "acquire", _WORD_BYTES, typ=I64), awaited), pausing, after
    )
    code.position_at_end(pausing)
    if target.is_x86:
        code.external("llvm.x86.sse2.pause", VOID)
    else:
        code.external("llvm.aarch64.hint", VOID, I32(_YIELD_HINT))
    code.branch(looking)
    code.position_at_end(after)
    code.ret_void()
    return function


def _emit_driver(module: Value, driver: Driver, target: Target, take_workgroups: Value, wait: Value) -> None:
    entry = driver.call.entry
    types = [*[POINTER, I64] * len(entry.bindings), *[I32] * len(entry.constants), I64]
    function = linked_function(module, ir.FunctionType(VOID, types), entry.symbol)
    code = Instructions(function, target)
    arguments = iter(function.args)
    bases = [code.element(next(arguments), next(arguments), I8) for _ in entry.bindings]

    operands = code.slot(I64, max((parameter.slot for parameter in driver.call.operands), default=0) + 1)
    no_kernel = Schedule(Kernel(), Plan(nests=()), [], place_temporaries([]), {})
    values = Expressions(code, StageArguments(*[_NO_MEMORY] * 8), no_kernel, Instruments())
    for parameter in driver.call.operands:
        word = code.word(operands, parameter.slot)
        for half in range(word_count(parameter)):
            code.store(next(arguments), code.element(word, code.index(half), I32))
        stored = code.load(word, typ=memory.storage_type(parameter.type))
        values.bind(parameter, memory.from_storage(code, stored, parameter.type))
    thread = next(arguments)

    def address(place: Address) -> Value:
        return code.element(bases[place.binding], values.value(place.offset), I8)

    stages = [stage for phase in driver.phases for stage in phase]
    private_offset = code.mul(thread, values.value(driver.private_bytes))
    private = code.element(address(Address(WORK, driver.private_start)), private_offset, I8)
    table = code.slot(POINTER, max((binding for stage in stages for binding in stage.bindings), default=0) + 1)
    parameters = code.slot(I64, max((own.slot for stage in stages for own in stage.operands), default=0) + 1)
    tally = code.slot(I64)
    code.store(code.index(0), tally)
    row_bytes = code.index(_row_bytes(len(stages)))
    awaited = code.index(0)
    counter_offsets = iter(range(_LINE_BYTES, _LINE_BYTES + len(stages) * _WORD_BYTES, _WORD_BYTES))
    for phase in driver.phases:
        for stage in phase:
            for binding, place in stage.bindings.items():
                code.store(address(place), code.word(table, binding))
            for own, given in stage.operands.items():
                word = (
                    values.value(given)
                    if isinstance(given, Constant)
                    else code.load(code.word(operands, given.slot), typ=I64)
                )
                code.store(word, code.word(parameters, own.slot))
            count = code.intrinsic("smax", values.value(stage.workgroups), code.index(0))
            awaited = code.add(awaited, count)
            callee = code.declared(stage.symbol, STAGE_WITH_KEPT_ARENA)
            counters = address(Address(WORK, next(counter_offsets)))
            arenas = [private, address(stage.shared_arena), address(stage.kept_arena)]
            code.call(take_workgroups, [callee, count, counters, row_bytes, table, parameters, *arenas, thread, tally])
        if phase is not driver.phases[-1]:
            code.call(wait, [bases[WORK], tally, awaited])
    code.ret_void()
