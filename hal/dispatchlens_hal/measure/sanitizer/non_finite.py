"""Finds the NaNs and Infs that a dispatch makes, whether they reach its outputs or not, and the op that makes them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.effects.costs import Access, cost_of
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.kernels.ir import Kernel
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.scalars import numpy_type, scalar_size
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.compiler import probes
from dispatchlens_hal.compiler.non_finite import INF_SLOT, NAN_SLOT, sums_in_a_narrow_range
from dispatchlens_hal.device.launches import CommandLaunch
from dispatchlens_hal.measure.probe_words import ProbeWords
from dispatchlens_hal.measure.sanitizer.finding_log import FindingLog, related_place
from dispatchlens_hal.measure.sanitizer.scanning import Summary
from dispatchlens_hal.measure.sanitizer.touches import Mask
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.findings import FindingCode


class NonFinite(NamedTuple):
    """NaN or Inf, with the ways to find it."""

    name: str
    code: FindingCode
    screen_bit: int
    blame_slot: int
    count_in: Callable[[Summary], int]
    mask_of: Callable[[NumpyArray], NumpyArray]


INF = NonFinite("Inf", FindingCode.FIRST_INF, probes.MET_INF, INF_SLOT, lambda summary: summary.infinities, np.isinf)
NAN = NonFinite("NaN", FindingCode.FIRST_NAN, probes.MET_NAN, NAN_SLOT, lambda summary: summary.nans, np.isnan)


class OutputPosition(NamedTuple):
    """An element of an output, counted from the start of the bytes that are accessed."""

    access: Access
    element: int


class Output(NamedTuple):
    """What a dispatch has written of one tensor."""

    access: Access
    data: Bytes
    touched: Mask | None
    """The bytes that were written, or None if all were."""
    summary: Summary

    def first(self, kind: NonFinite) -> OutputPosition:
        values = self.data.view(numpy_type(self.access.element)).astype(np.float64)
        is_of_kind = kind.mask_of(values)
        if self.touched is not None:
            is_of_kind &= self.touched[:: self.data.size // values.size]
        return OutputPosition(self.access, int(np.argmax(is_of_kind)))

    def describe_first(self, kind: NonFinite) -> str:
        """Returns a phrase on how many values of a kind it holds, and where the first of them is."""
        first = self.first(kind).element
        shape = [int(size) for size in (self.access.type or "").split("x")[:-1]]
        index = str(first)
        if len(shape) > 1 and math.prod(shape) == self.data.size // scalar_size(self.access.element):
            index = str([int(coordinate) for coordinate in np.unravel_index(first, shape)])
        count = f"{kind.count_in(self.summary)} of {self.summary.elements} elements"
        return f"first {kind.name}: {count} of {self.access.type}, first at element {index}"


class NonFiniteCheck:
    """Reports the first NaN and the first Inf that reach memory in a run, and at each site one that is swallowed."""

    def __init__(self, log: FindingLog) -> None:
        self._log = log
        self._is_narrow: dict[Kernel, bool] = {}

    def suspects(self, launch: CommandLaunch, words: ProbeWords, outputs: Sequence[Output]) -> list[NonFinite]:
        """Returns which of Inf and NaN a site may have made. One that it only passes on is noted in the log."""
        op = launch.command.op
        if launch.kernel not in self._is_narrow:
            self._is_narrow[launch.kernel] = sums_in_a_narrow_range(launch.kernel)
        kinds = []
        for kind in (INF, NAN):
            is_written = first_holding(kind, outputs) is not None
            may_be_swallowed = words.has_met(kind.screen_bit) or self._is_narrow[launch.kernel]
            if self._log.has_first(kind.code):
                if is_written:
                    self._log.add_passed_on(kind.code, op)
            elif is_written or (may_be_swallowed and not self._log.has(kind.code, op)):
                kinds.append(kind)
        return kinds

    def report(
        self, kind: NonFinite, dispatch: Dispatch, maker: Op | None, outputs: Sequence[Output], inputs_hold_inf: bool
    ) -> None:
        """Reports a NaN or an Inf. `maker` is the op that made it, or the kernel's function if it was an input."""
        output = first_holding(kind, outputs)
        if maker is None and (kind is INF or output is None):
            return  # It is a mask, an Inf that was given, or a value that a select leaves out.
        was_given = dispatch.export is not None and maker is dispatch.export.function
        related = []
        if maker and not was_given:
            related.append(related_place(maker, f"the {kind.name} is made here"))
        elif root := cost_of(dispatch).root:
            related.append(related_place(root, "the kernel's root op"))

        cause = "it comes in with an input, and no dispatch made it"
        if not was_given:
            inputs = "inputs that hold an Inf" if inputs_hold_inf else "finite inputs"
            cause = f"{maker.name if maker else 'the kernel'} makes it from {inputs}"
        if output is not None:
            self._log.report_first(kind.code, dispatch.op, f"{output.describe_first(kind)}; {cause}", related)
            return
        message = f"{kind.name} inside the kernel, which its results depend on but do not show; {cause}"
        report = self._log.report_first if was_given else self._log.report
        report(kind.code, dispatch.op, message, related)


def first_holding(kind: NonFinite, outputs: Sequence[Output]) -> Output | None:
    return next((output for output in outputs if kind.count_in(output.summary)), None)
