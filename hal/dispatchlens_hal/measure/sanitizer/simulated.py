"""Checks the dispatch of a kernel in the middle of code generation, which the stepper runs."""

from collections.abc import Sequence

import numpy as np

from dispatchlens_analyses.effects.costs import Access
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.values import array_type_text
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.types import is_float, storage_bits
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.device.memory import DeviceMemory
from dispatchlens_hal.device.simulation import raise_if_stopped, simulate
from dispatchlens_hal.measure.replay import Snapshot
from dispatchlens_hal.measure.sanitizer.finding_log import FindingLog, related_place
from dispatchlens_hal.measure.sanitizer.memory_checks import MemoryChecks
from dispatchlens_hal.measure.sanitizer.non_finite import INF, NAN, NonFinite, NonFiniteCheck, Output, first_holding
from dispatchlens_hal.measure.sanitizer.scanning import Scanner
from dispatchlens_hal.protocol.findings import Check, FindingCode
from dispatchlens_hal.stepping.bindings import Span
from dispatchlens_hal.stepping.faults import FaultKind
from dispatchlens_hal.stepping.frames import Instances, Listener, Seen
from dispatchlens_hal.stepping.launching import Options, Outcome

SWALLOWED_NOT_CHECKED = "a NaN or an Inf that stays inside this simulated kernel is not looked for"

# The check that asks for each kind of fault, its code, and the parts that its op and its other op play.
_FINDINGS = {
    FaultKind.OUT_OF_BOUNDS: (Check.BOUNDS, FindingCode.OUT_OF_BOUNDS, "in the kernel", "the access"),
    FaultKind.UNDEFINED: (Check.UNINITIALIZED, FindingCode.UNINITIALIZED_READ, "the use", "the value comes from here"),
    FaultKind.DIVISION_BY_ZERO: (Check.DIVISION, FindingCode.DIVISION_BY_ZERO, "the use", "the division"),
    FaultKind.RACE: (Check.RACE, FindingCode.RACE, "the access", "the earlier access"),
    FaultKind.BARRIER: (Check.RACE, FindingCode.RACE, "the barrier", ""),
}
# These can only pass on a NaN or an Inf, such as that which a maximum starts from.
_MOVING_OPS = (
    *("arith.constant", "arith.select", "arith.max", "arith.min", "arith.negf", "arith.extf"),
    *("linalg.fill", "linalg.copy", "linalg.transpose", "linalg.broadcast", "linalg.pack", "linalg.unpack"),
)
_COMPUTING_OPS = (
    *("arith.", "math.", "linalg.", "iree_linalg_ext.", "iree_codegen.inner_tiled", "iree_codegen.ukernel"),
    *("vector.fma", "vector.contract", "vector.outerproduct", "vector.reduction", "vector.multi_reduction"),
    *("gpu.subgroup_reduce", "amdgpu.mfma", "amdgpu.wmma", "nvgpu.mma"),
)


class _FirstMaker(Listener):
    """Finds the first op that computes a NaN, or an Inf."""

    def __init__(self, kind: NonFinite) -> None:
        self.op: Op | None = None
        self._kind = kind

    def wants(self, op: Op) -> bool:
        return self.op is None and op.name.startswith(_COMPUTING_OPS) and not op.name.startswith(_MOVING_OPS)

    def on_results(self, op: Op, results: Sequence[Seen | None], instances: Instances) -> None:
        for values, is_defined in filter(None, results):
            if self._kind.mask_of(values if is_defined is None else values[is_defined]).any():
                self.op = op


class SimulatedChecks:
    """Runs such dispatches, and reports to a log."""

    def __init__(
        self,
        memory: DeviceMemory,
        memory_checks: MemoryChecks,
        scanner: Scanner,
        log: FindingLog,
        checks: frozenset[Check],
    ) -> None:
        self._memory = memory
        self._memory_checks = memory_checks
        self._scanner = scanner
        self._log = log
        self._checks = checks

    def run(self, dispatch: Dispatch, is_selected: bool) -> list[Output]:
        """Runs a dispatch. Returns what it wrote, if it is selected and NaNs are looked for."""
        unwritten = self._memory_checks.before_simulation(dispatch)
        checks_floats = is_selected and Check.NAN in self._checks
        targets = [self._memory.bytes_of(bound.range, dispatch.op) for bound in dispatch.ranges if bound.access != "ro"]
        before = Snapshot(targets if checks_floats else ())
        outcome = simulate(dispatch, self._memory, Options(checks=is_selected, unwritten=unwritten))
        self._memory_checks.after_simulation(dispatch, outcome.written, outcome.undefined)
        self._report_faults(dispatch, outcome)
        raise_if_stopped(dispatch, outcome)
        if not checks_floats:
            return []
        outputs = [output for span in outcome.spans if (output := self._output_in(dispatch, span, outcome))]
        # An undefined element is a NaN here, and may be anything on a device.
        if not outcome.faults and not any(flags is not None for flags in outcome.undefined):
            for kind in (INF, NAN):
                if first_holding(kind, outputs):
                    after = Snapshot(targets)
                    before.restore()
                    self._report_non_finite(dispatch, kind, outcome, outputs, after)
        return outputs

    def _report_faults(self, dispatch: Dispatch, outcome: Outcome) -> None:
        # A site has one finding of each code. The races after a barrier that not all reach only follow from that.
        for fault in sorted(outcome.faults, key=lambda fault: fault.kind is not FaultKind.BARRIER):
            if fault is not outcome.stopped:
                check, code, role, other_role = _FINDINGS[fault.kind]
                related = [related_place(op, part) for op, part in ((fault.op, role), (fault.other, other_role)) if op]
                if check in self._checks:
                    self._log.report(code, dispatch.op, fault.message, related)

    def _bytes_of(self, dispatch: Dispatch, span: Span) -> Bytes:
        return self._memory.bytes_of(dispatch.ranges[span.binding].range, dispatch.op)[span.start : span.end]

    def _output_in(self, dispatch: Dispatch, span: Span, outcome: Outcome) -> Output | None:
        touched = outcome.written[span.binding][span.start : span.end]
        if not touched.any():
            return None
        data = self._bytes_of(dispatch, span)
        place = dispatch.ranges[span.binding].range.placed.part(span.start, data.size)
        is_whole = bool(touched.all())
        stated = array_type_text(span.shape, span.element)
        access = Access(place, True, int(np.count_nonzero(touched)), is_whole, span.binding, stated)
        summary = self._scanner.summarize(data if is_whole else data[touched], span.element)
        return Output(access, data, None if is_whole else touched, summary)

    def _report_non_finite(
        self, dispatch: Dispatch, kind: NonFinite, outcome: Outcome, outputs: Sequence[Output], results: Snapshot
    ) -> None:
        """Runs a dispatch again on its old inputs, to find the op that makes the NaN or Inf in its results."""
        if self._log.has_first(kind.code):
            self._log.add_passed_on(kind.code, dispatch.op)
            results.restore()
            return
        inputs = [
            self._scanner.summarize(self._bytes_of(dispatch, span), span.element)
            for span in outcome.spans
            if is_float(span.element)
            and storage_bits(span.element) >= 8
            and dispatch.ranges[span.binding].access == "ro"
        ]
        if any(map(kind.count_in, inputs)):
            maker = dispatch.export.function if dispatch.export and kind is NAN else None
        else:
            listener = _FirstMaker(kind)
            simulate(dispatch, self._memory, Options(checks=True, listener=listener))
            maker = listener.op
        results.restore()
        NonFiniteCheck(self._log).report(kind, dispatch, maker, outputs, any(each.infinities for each in inputs))
