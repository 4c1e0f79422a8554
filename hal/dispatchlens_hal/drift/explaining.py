"""Runs the blamed dispatch again in several ways, on the reference's operands, to see what goes wrong in it."""

import contextlib
from collections.abc import Iterator

from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_hal.compiler.target import Instruments
from dispatchlens_hal.device.launches import Launch
from dispatchlens_hal.device.processor import CommandBuffer
from dispatchlens_hal.drift.causes import Explanation, WatchedOp, saturation, with_operands, within_kernel
from dispatchlens_hal.drift.differences import relative_error
from dispatchlens_hal.drift.following import Slot, accumulator_of
from dispatchlens_hal.drift.kernel_ops import adding_op, kernel_ops
from dispatchlens_hal.drift.pairing import Pair
from dispatchlens_hal.drift.substituting import Substituter
from dispatchlens_hal.drift.watching import watch_ops
from dispatchlens_hal.measure.replay import Snapshot, overwritten_inputs
from dispatchlens_hal.protocol.arrays import NumpyArray

_FROM_SAME_OPERANDS = "it gives another result from the same operands"


class Explainer:
    """Looks into one dispatch just before a device runs it, and leaves the memory as it was."""

    def __init__(self, substituter: Substituter, dispatch: Dispatch) -> None:
        assert dispatch.export and dispatch.export.function
        self._substituter = substituter
        self._dispatch = dispatch
        self._function = dispatch.export.function
        self._operands = Snapshot(overwritten_inputs(substituter.device.memory, dispatch))

    def symptoms(self, error: float, input_magnitude: float) -> Iterator[Explanation]:
        """Yields what the values of the kernel's ops show."""
        with contextlib.suppress(ProgramError):  # A kernel that cannot be watched shows nothing.
            yield from within_kernel(self._watched_ops(), error, input_magnitude)

    def explanation(
        self, slot: Slot, pair: Pair, error: float, allowed_error: float, input_magnitude: float
    ) -> Explanation:
        """Returns why a paired output of the dispatch has an error."""
        root = cost_of(self._dispatch).root
        accumulator = accumulator_of(self._dispatch)
        ours, theirs = self._output(slot, pair, is_as_stated=accumulator is not None)
        if relative_error(ours, theirs) <= allowed_error:
            return Explanation(
                "different-result", f"on IREE {_FROM_SAME_OPERANDS}, and on our CPU HAL it does not", root
            )

        symptom = next(self.symptoms(error, input_magnitude), None)
        if accumulator and (symptom is None or symptom.cause != "overflow"):
            wide_error = relative_error(*self._output(slot, pair, is_as_stated=False))
            if wide_error < error / 2:
                text = f"it adds up in {accumulator}, and with an f32 accumulator its error would be {wide_error:.2g}"
                return Explanation("narrow-accumulator", text, adding_op(self._function, accumulator) or root)
        unexplained = Explanation("different-result", f"{_FROM_SAME_OPERANDS}, so its ops or its weights differ", None)
        return symptom or next(saturation(ours, theirs, kernel_ops(self._function)), unexplained)

    def _output(self, slot: Slot, pair: Pair, is_as_stated: bool) -> tuple[NumpyArray, NumpyArray]:
        self._run(self._launch(Instruments(), is_as_stated))
        output = next(output for output in self._substituter.outputs_of(self._dispatch) if output.slot == slot)
        ours, theirs = self._substituter.compared(pair, output)
        ours = ours.copy()
        self._operands.restore()
        return ours, theirs

    def _watched_ops(self) -> list[WatchedOp]:
        watches = watch_ops(self._substituter.device, self._dispatch)
        return with_operands([(op, watches[op.op]) for op in kernel_ops(self._function) if op.op in watches])

    def _launch(self, instruments: Instruments, is_as_stated: bool) -> Launch:
        device = self._substituter.device
        device.scalar_sites.discard(self._dispatch.op)
        if is_as_stated:
            device.scalar_sites.add(self._dispatch.op)
        launch = device.prepare(self._dispatch, instruments)
        device.scalar_sites.discard(self._dispatch.op)
        return launch

    def _run(self, launch: Launch) -> None:
        CommandBuffer([[launch]]).run(1)  # The figures of a watched value are not updated atomically.
