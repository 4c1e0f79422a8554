"""Runs the kernel of an export on given bindings: finds its grid, starts its instances, and says what they did."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import dispatchlens_hal.stepping.ops  # noqa: F401 (registers the steps)
from dispatchlens_analyses.host.commands import Constant
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.codegen import COUNT_HINT, is_count_open
from dispatchlens_analyses.model.executables import Export, is_target_code
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import is_scalar
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.stepping.bindings import Bindings, Span
from dispatchlens_hal.stepping.faults import Fault, RefusalError, StoppedError
from dispatchlens_hal.stepping.frames import LEFT_OUT, Frame, Instances, Listener, Run, Unit, WorkgroupChoice
from dispatchlens_hal.stepping.graphs import ControlFlowGraph
from dispatchlens_hal.stepping.memory import Binding, Value
from dispatchlens_hal.stepping.ops.hal import WORKGROUP_OPS, bound_view, push_constant_data
from dispatchlens_hal.stepping.ops.scf_forall import unit_of, workgroups_at_once
from dispatchlens_hal.stepping.reading import Body, OpReader, names_used_by, not_understood
from dispatchlens_hal.stepping.values import Array, Data, greatest, index_data, type_of

_GRID_RANK = 3
_MOST_THREADS = 1 << 16  # Far more than any device has in a workgroup.
# With any of these outside a loop over threads, the function is the code of one thread.
_THREAD_OPS = (
    *(f"gpu.{name}" for name in ("thread_id", "lane_id", "subgroup_id", "shuffle", "subgroup_reduce", "all_reduce")),
    *("amdgpu.dpp", "amdgpu.mfma", "amdgpu.sparse_mfma", "amdgpu.wmma", "nvgpu.mma.sync", "iree_gpu.subgroup_scan"),
)


@dataclass(frozen=True)
class Operands:
    """What a site gives to its kernel."""

    bindings: Sequence[Bytes]
    """The bytes of each binding. The kernel writes to them in place."""
    constants: Sequence[Constant] = ()
    workload: Sequence[int] = ()
    grid: Sequence[int] | None = None
    """The workgroup count, where the host code states it."""


@dataclass(frozen=True)
class Options:
    """How to run a kernel."""

    choose_workgroups: WorkgroupChoice | None = None
    """By default all run. A kernel that is not yet split into workgroups always runs whole."""
    listener: Listener | None = None
    checks: bool = False
    """Whether to look for all kinds of fault, which takes several times as long."""
    unwritten: Sequence[Array | None] = ()
    """For the checks, which bytes of each binding nothing has written."""
    on_span: Callable[[Span], None] | None = None
    """Is told of each part of a binding before the kernel uses it."""
    seconds: float | None = None
    """How long the run may take before it is refused. A wrong kernel may never end."""


class Outcome(NamedTuple):
    """What a kernel did."""

    written: list[Array]
    """For each binding, which of its bytes were written."""
    spans: list[Span]
    """The parts of bindings that the kernel names, with their types."""
    faults: list[Fault]
    """What the checks found, and last the fault that stopped the run, if one did."""
    stopped: Fault | None
    """An access outside an allocation, or a failed assertion. These are noticed with or without the checks."""
    undefined: list[Array | None]
    """With the checks, the bytes of each binding that were unwritten, and that the kernel only stored back."""


def step_kernel(export: Export, operands: Operands, options: Options | None = None) -> Outcome:
    """Runs a kernel. Raises `RefusalError` if we cannot, which may be after a part of its results is written."""
    options = options or Options()
    function = export.function
    if function is None or is_target_code(function):
        state = "has no body in this file" if function is None else "is already lowered to LLVM or SPIR-V"
        raise RefusalError(f"{export.reference} {state}", export.op or export.executable)
    stopped = None
    try:
        sizes = [*export.thread_counts, 1, 1, 1][:_GRID_RANK]
        if min(sizes) < 1 or math.prod(sizes) > _MOST_THREADS:
            raise MalformedError(f"a workgroup cannot have the size {sizes}")
        run = Run(
            Bindings(operands.bindings, options.unwritten, options.on_span),
            operands.constants,
            sizes,
            export.subgroup_size,
            export.symbol_beside,
            checks=options.checks,
            listener=options.listener,
            choose_workgroups=options.choose_workgroups,
            deadline=None if options.seconds is None else time.monotonic() + options.seconds,
        )
        with np.errstate(all="ignore"):
            _run_grid(export, function, run, operands)
    except StoppedError as stop:
        stopped = stop.fault
    except MalformedError as error:
        raise not_understood(function, error) from error
    except RecursionError:
        raise RefusalError("the kernel nests too deeply", function) from None
    _report_undefined_results(run)
    faults = [*run.faults.values(), *([stopped] if stopped else [])]
    return Outcome(run.bindings.finish(), run.bindings.spans, faults, stopped, run.bindings.undefined())


def _run_grid(export: Export, function: Op, run: Run, operands: Operands) -> None:
    body = own_cache(function, "steps", lambda: ControlFlowGraph(function.regions[0]))
    uses_grid = function.holds_any(WORKGROUP_OPS)
    if uses_grid:
        run.grid = [*(operands.grid or _stated_grid(export, function, run, operands.workload)), 1, 1, 1][:_GRID_RANK]
    count = math.prod(max(size, 0) for size in run.grid)
    positions = np.arange(count)
    if uses_grid and run.choose_workgroups:
        positions = np.unique(np.array(run.choose_workgroups(count), np.int64))
    has_threads = _is_code_of_one_thread(function)
    if has_threads and not export.thread_counts:
        raise RefusalError("the kernel is the code of one thread, and nothing states the size of a workgroup", function)
    threads = math.prod(run.workgroup_size) if has_threads else 1
    batch = workgroups_at_once(math.prod(run.workgroup_size))
    for start in range(0, len(positions), batch):
        instances = _instances(positions[start : start + batch], threads, has_threads, is_distributed=uses_grid)
        frame = Frame(run, instances)
        body(frame, _arguments(frame, function))


def _instances(
    positions: Array, threads: int = 1, has_threads: bool = False, is_distributed: bool = False
) -> Instances:
    workgroups = np.repeat(positions, threads)
    return Instances(
        grid_position=workgroups,
        workgroup=workgroups,
        thread=np.tile(np.arange(threads), len(positions)),
        team_size=np.full(len(workgroups), threads),
        unit=Unit.THREAD if has_threads else Unit.WORKGROUP,
        is_distributed=is_distributed,
    )


def _is_code_of_one_thread(function: Op) -> bool:
    def is_in_team_loop(op: Op) -> bool:
        loops = (outer for outer in op.ancestors() if outer.name == "scf.forall")
        return any(unit_of(loop) in (Unit.SUBGROUP, Unit.THREAD) for loop in loops)

    tiled = [
        op for op in function.find("iree_codegen.inner_tiled") if "distributed = true" in op.view.require("semantics")
    ]
    return not all(map(is_in_team_loop, [*function.find(*_THREAD_OPS), *tiled]))


def _arguments(frame: Frame, function: Op) -> list[Value]:
    """Returns the values of the function's arguments. Push constants and bindings are each numbered in order."""
    arguments: list[Value] = []
    constant_count = 0
    for name, stated_type in function.regions[0].blocks[0].arguments:
        binding = len(arguments) - constant_count
        if stated_type is None:
            raise MalformedError(f"its argument {name} has no type")
        if is_scalar(stated_type):
            arguments.append(push_constant_data(frame, constant_count, type_of(stated_type).element))
            constant_count += 1
        elif stated_type == "!stream.binding" or type_of(stated_type).dynamic_count:
            arguments.append(Binding(binding))
        else:
            arguments.append(bound_view(frame, function, binding, 0, type_of(stated_type), ()))
    return arguments


def _stated_grid(export: Export, function: Op, run: Run, workload: Sequence[int]) -> list[int]:
    """Returns the workgroup count, from wherever code generation has it at this stage."""
    frame = Frame(run, _instances(np.zeros(1, np.int64)))
    if hints := function.find(COUNT_HINT):
        counts = [[*_hinted_grid(frame, function, hint), 1, 1, 1][:_GRID_RANK] for hint in hints]
        return [max(sizes) for sizes in zip(*counts)]
    region = export.count_region
    if region is None:
        return [-(-size // threads) for size, threads in zip(workload, run.workgroup_size)]
    if is_count_open(region):
        if export.lacks_count:
            raise RefusalError("the kernel asks for its workgroup, and nothing states how many there are", function)
        return []
    sizes = iter(workload)
    block = region.blocks[0]
    arguments = [index_data(next(sizes, 1) if stated == "index" else 0) for _, stated in block.arguments]
    return [int(count.values[0]) for count in Body(block)(frame, arguments) if isinstance(count, Data)]


def _hinted_grid(frame: Frame, function: Op, hint: Op) -> list[int]:
    """Runs just the ops that a hint's operands come from."""
    needed = set(names_used_by(hint))
    ops: list[Op] = []
    for op in reversed([op for op in function.walk() if op.start < hint.start and op.parent in (*hint.ancestors(),)]):
        if not needed.isdisjoint(op.results):
            ops.insert(0, op)
            needed.update(names_used_by(op))
    Body(function.regions[0].blocks[0], ops)(frame, _arguments(frame, function))
    return list(map(greatest, OpReader(hint).indices("static_size")(frame)))


def _report_undefined_results(run: Run) -> None:
    """Reports the undefined values that a kernel has stored, and not overwritten since."""
    for binding, storage in run.bindings.storages():
        if storage.writers is None or storage.origins is None:
            continue
        is_reported = (storage.origins != 0) & (storage.origins != LEFT_OUT) & (storage.writers != 0)
        # What was unwritten, and is stored back where it was, is the fault of whoever uses it later.
        if storage.first_origins is not None:
            is_reported &= storage.origins != storage.first_origins
        for writer in np.unique(storage.writers[is_reported]).tolist():
            places = np.flatnonzero(is_reported & (storage.writers == writer))
            use = (
                f"leaves {len(places)} of the elements of binding {binding}, first at element {places[0]}, depending on"
            )
            run.report_use(run.numbered_ops[writer - 1], storage.origins[places], use)
            storage.origins[places] = 0
