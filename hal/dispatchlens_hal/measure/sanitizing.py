"""A run that looks for the first NaN and Inf, accesses out of bounds, unwritten memory, races and divisions by zero."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dispatchlens_analyses.captures import RING_PADDING, Capture
from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.commands import Allocated, Command, Dispatch, Event, Submission
from dispatchlens_analyses.kernels.ir import all_statements, expressions_of
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.statistics.costs import Access, cost_of
from dispatchlens_analyses.statistics.dependencies import races
from dispatchlens_analyses.symbolic.nodes import walk
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import numpy_type
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler import probes
from dispatchlens_hal.compiler.target import Instruments
from dispatchlens_hal.device.device import OutOfBoundsError
from dispatchlens_hal.device.instance import Instance, complete_inputs
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.device.storage import Bytes, aligned_bytes
from dispatchlens_hal.jobs import CHECKS, Job, Json, Progress
from dispatchlens_hal.measure.replay import overwritten_inputs, restorer
from dispatchlens_hal.measure.running import AnnouncingDevice
from dispatchlens_hal.measure.scanning import Summary, summarize
from dispatchlens_hal.measure.sites import place_of
from dispatchlens_hal.measure.tracing import finite_or_text, new_probes

# New memory holds this word. It is finite as any float, and as an integer it is no likely value.
_UNWRITTEN = np.uint32(0x4DA531C7)
_RACE_RING = 32 << 20
_MASK_VALUE = -3e38  # Attention masks use the least finite f32, and two of them add up to -inf.


def _element(access: Access) -> str:
    return (access.type or "i8").rpartition("x")[2] if not (access.type or "").endswith("index") else "index"


class _Sanitizer(AnnouncingDevice):
    allows_synthetic = True

    def __init__(self, job: Job, progress: Progress) -> None:
        super().__init__(job, progress)
        self.checks, self.selection = set(job.options.get("checks", CHECKS)), job.selection
        self.instruments = Instruments(checks=bool(self.checks & {"bounds", "division"}))
        self.findings: dict[tuple[str, Op | None], Json] = {}
        self.outputs: dict[Op, Json] = {}
        self.device_ns = 0  # In kernels, and in the scans of their results.

    def report(self, code: str, op: Op, message: str, related: Sequence[tuple[Op | None, str]] = ()) -> None:
        """NaN and Inf are reported once in a run, and the others once for each site."""
        is_first = code.startswith("first")
        places = [{**place_of(place), "message": text} for place, text in related if place]
        finding = {
            **place_of(op),
            "severity": "warning" if is_first else "error",
            "code": code,
            "message": message,
            "related": places,
        }
        self.findings.setdefault((code, None if is_first else op), finding)

    def record(self, event: Event) -> None:
        for race in races(event.commands) if isinstance(event, Submission) and "race" in self.checks else ():
            self.report("race", race.second.op, race.description, [(race.first.op, "the other command")])
        super().record(event)
        if isinstance(event, Allocated) and "uninitialized" in self.checks:
            data = self.storage_of(event.allocation).data
            data[: data.size // 4 * 4].view(np.uint32).fill(_UNWRITTEN)

    def execute(self, stretches: Sequence[Sequence[Command]]) -> None:
        for command in (each for wave in stretches for each in wave):
            self.announce(command)
            if isinstance(command, Dispatch) and (self.selection is None or command.op.start in self.selection):
                self._check(command)
            else:
                self._run(self.launch(command), None)

    def _run(self, launch: Launch, ring: Bytes | None) -> Launch:
        launch.probes = new_probes(ring, 0, len(launch.kernel.origins))
        self.device_ns += CommandBuffer([[launch]]).run(self.threads)
        return launch

    def _summary(self, dispatch: Dispatch, access: Access) -> Summary:
        found = summarize(dispatch, self.bytes_of(access.range, dispatch.op), _element(access))
        self.device_ns += found.nanoseconds
        return found

    def _check(self, dispatch: Dispatch) -> None:
        launch, accesses = self.launch(dispatch), cost_of(dispatch).accesses
        for access in (each for each in accesses if not each.is_write and "uninitialized" in self.checks):
            self._check_written(dispatch, access)
        written = [each for each in accesses if each.is_write and "nan" in self.checks]
        # Where only part of a range is written, what lay there before is not this site's doing.
        before = [Summary() if each.is_exact else self._summary(dispatch, each) for each in written]
        restore = restorer(overwritten_inputs(self, dispatch)) if written else None
        if launch.kernel.uses_grid and "race" in self.checks:
            ring = aligned_bytes(_RACE_RING + RING_PADDING)
            launch = self._run(self.launch(dispatch, replace(self.instruments, workgroups=True, memory=True)), ring)
            self._check_workgroups(dispatch, Capture([""], ring.tobytes()))
        else:
            self._run(launch, None)
        for op, (faults, index, extent) in self._faults(launch):
            if faults & probes.OUT_OF_BOUNDS and "bounds" in self.checks:
                self.report(
                    "out-of-bounds",
                    dispatch.op,
                    f"{op.name} uses the index {index} where the extent is {extent}",
                    [(op, "the access")],
                )
            if faults & probes.DIVISION_BY_ZERO and "division" in self.checks:
                self.report("division-by-zero", dispatch.op, f"{op.name} divides by zero", [(op, "the division")])
        after = [self._summary(dispatch, each) for each in written]
        self.outputs.setdefault(
            dispatch.op, {**place_of(dispatch.op), "outputs": list(map(_described, written, after))}
        )
        for code, field in (("first-inf", "infinities"), ("first-nan", "nans")):
            for access, old, new in zip(written, before, after):
                if (count := getattr(new, field) - getattr(old, field)) <= 0:
                    continue
                if found := self.findings.get((code, None)):
                    passers = found.setdefault("passed_on", [])
                    passers += [dispatch.op.line] if dispatch.op.line not in (*passers, found["line"]) else []
                else:
                    if restore:
                        restore()
                    self._explain(dispatch, code, access, count, new)

    def _faults(self, launch: Launch) -> list[tuple[Op, list[int]]]:
        assert launch.probes is not None
        rows = launch.probes[probes.FAULTS :].reshape(-1, probes.FAULT_WORDS).tolist()
        return sorted(
            ((op, row) for op, row in zip(launch.kernel.origins, rows) if row[0]), key=lambda pair: pair[0].start
        )

    def _explain(self, dispatch: Dispatch, code: str, output: Access, count: int, written: Summary) -> None:
        """Runs the site again with every float op checked, to tell a value that it makes from one it passes on."""
        inputs = [
            self._summary(dispatch, each)
            for each in cost_of(dispatch).accesses
            if not each.is_write and is_float(_element(each))
        ]
        launch = self._run(self.launch(dispatch, Instruments(floats=True)), None)
        is_nan, had_inf, had_nan = (
            code == "first-nan",
            any(each.infinities for each in inputs),
            any(each.nans for each in inputs),
        )
        maker = next(
            (op for op, row in self._faults(launch) if row[0] & (probes.MADE_NAN if is_nan else probes.MADE_INF)), None
        )
        if not is_nan:
            roots = [
                each for statement in all_statements(launch.kernel.statements) for each in expressions_of(statement)
            ]
            constants = [each.detail for each in walk(roots) if each.op == "constant" and is_float(each.type)]
            is_masking = (
                written.greatest < math.inf and min([0, *constants, *(each.least for each in inputs)]) < _MASK_VALUE
            )
            if (is_masking and (not maker or maker.name == "arith.addf")) or (
                not maker and (had_inf or math.inf in constants or written.greatest < math.inf)
            ):
                return
        values = self.bytes_of(output.range, dispatch.op).view(numpy_type(_element(output))).astype(np.float64)
        first, name = int(np.argmax(np.isnan(values) if is_nan else np.isinf(values))), "NaN" if is_nan else "Inf"
        shape = [int(size) for size in (output.type or "").split("x")[:-1]]
        where = (
            list(map(int, np.unravel_index(first, shape)))
            if math.prod(shape) == values.size and len(shape) > 1
            else first
        )
        if is_nan and had_nan and not maker:
            cause = "it comes in with an input, and no dispatch made it"
        else:
            cause = (
                f"{maker.name if maker else 'the kernel'} makes it from "
                f"{'inputs that hold an Inf' if had_inf else 'finite inputs'}"
            )
        message = f"first {name}: {count} of {values.size} elements of {output.type}, first at element {where}; {cause}"
        self.report(
            code,
            dispatch.op,
            message,
            [(maker or cost_of(dispatch).root, f"the {name} is made here" if maker else "the kernel's root op")],
        )

    def _check_written(self, dispatch: Dispatch, access: Access) -> None:
        if access.range.allocation.kind in ("input", "constant"):
            return
        data = self.bytes_of(access.range, dispatch.op)
        skipped = -data.ctypes.data % 4
        is_unwritten = data[skipped : skipped + max(data.size - skipped, 0) // 4 * 4].view(np.uint32) == _UNWRITTEN
        # A kernel that reads only part of the range is at fault only if none of it was written.
        if is_unwritten.size and (is_unwritten.any() if access.is_exact else is_unwritten.all()):
            count, first = 4 * int(is_unwritten.sum()), skipped + 4 * int(is_unwritten.argmax())
            self.report(
                "uninitialized-read",
                dispatch.op,
                (
                    f"{count} bytes of the {access.type} in binding {access.binding} were never written, "
                    f"first at byte {first}"
                ),
            )

    def _check_workgroups(self, dispatch: Dispatch, capture: Capture) -> None:
        """Of the accesses so far, it is enough to remember those that reach furthest, in two different workgroups."""
        ids, accesses = {}, []
        for record in capture.records():
            if record["kind"] == "workgroup":
                ids[record["offset"]] = tuple(record["id"])
            elif "address" in record and record["site"] is not None:
                accesses.append(
                    (
                        record["address"],
                        record["address"] + record["length"],
                        record["kind"] == "store",
                        ids[record["workgroup"]],
                    )
                )
        furthest: dict[bool, dict[tuple[int, ...], int]] = {False: {}, True: {}}
        for start, end, is_store, workgroup in sorted(accesses):
            for stores in {True, not is_store}:
                if other := next(
                    (each for each, reach in furthest[stores].items() if each != workgroup and reach > start), None
                ):
                    verb = "both write" if is_store and stores else "write and read"
                    self.report(
                        "race", dispatch.op, f"the workgroups {list(other)} and {list(workgroup)} {verb} the same bytes"
                    )
                    return
            reaches = furthest[is_store] | {workgroup: max(end, furthest[is_store].get(workgroup, 0))}
            furthest[is_store] = dict(sorted(reaches.items(), key=lambda item: -item[1])[:2])


def _described(access: Access, found: Summary) -> Json:
    """A tensor that is only partly written has no range of its own."""
    valid = found.elements - found.nans
    spread = (
        map(finite_or_text, (found.least, found.greatest, found.total / valid))
        if valid and access.is_exact
        else [None] * 3
    )
    counts = (found.nans, found.infinities, found.zeros) if access.is_exact else [None] * 3
    return {
        "binding": access.binding,
        "type": access.type,
        "count": found.elements,
        **dict(zip(("min", "max", "mean", "nan", "inf", "zero"), (*spread, *counts))),
    }


def sanitize(program: Program, job: Job, progress: Progress) -> Json:
    function, device = program.entry_point(job.function), _Sanitizer(job, progress)
    inputs, instance, stopped = complete_inputs(program, function, job.inputs), Instance(program, device), None
    progress({"doing": "compiling"})
    instance.prepare(function, inputs)
    try:
        instance.call(function, inputs)
    except OutOfBoundsError as error:
        stopped = error.message
        device.report(
            "out-of-bounds",
            error.op or function,
            error.message + "; the run stops here",
            [(op, "in the kernel") for op in error.related],
        )
    except ProgramError as error:
        if isinstance(error, InputError) and not device.findings:
            raise
        stopped = error.with_line()
        device.report("run-failed", error.op or function, error.message)
    return {
        "schema": 1,
        "function": function.symbol,
        "data": "synthetic" if device.synthetic else "given",
        "checks": sorted(device.checks),
        "stopped": stopped,
        "findings": sorted(device.findings.values(), key=lambda each: each["offset"]),
        "sites": list(device.outputs.values()),
        "device_ns": device.device_ns,
    }
