"""The instruments that write to the probe area: reports of faults, and summaries of watched values."""

import math

from dispatchlens_analyses.kernels.effect_nodes import Watch
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler import probes
from dispatchlens_hal.compiler.emit.instructions import F64, I32, I64, Value, width_of
from dispatchlens_hal.compiler.emit.values import Values


class Prober:
    """Emits the checks and watches of one stage. `compiler/probes.py` has the layout of what they write."""

    def __init__(self, values: Values, probe_area: Value) -> None:
        self._values = values
        self._code = values.code
        self._probe_area = probe_area

    def _word(self, position: int) -> Value:
        return self._code.word(self._probe_area, position)

    def check_index(self, origin: int, index: Value, extent: Value) -> None:
        """Reports an index that does not lie below its extent."""
        is_outside = self._code.icmp_unsigned(">=", index, extent)
        self._report(origin, probes.OUT_OF_BOUNDS, is_outside, index, extent)

    def check_division(self, origin: int, divisor: Value, is_reached: Value) -> None:
        """Reports an integer division by zero."""
        code = self._code
        is_zero = code.icmp_signed("==", divisor, code.like(divisor, 0))
        self._report(origin, probes.DIVISION_BY_ZERO, code.and_(is_reached, is_zero))

    def screen(self, value: Value) -> None:
        """Reports a float that is NaN or Inf."""
        code = self._code
        magnitude = code.intrinsic("fabs", value)
        infinity = code.like(value, math.inf)
        with code.if_then(code.any_lane(code.fcmp_unordered("==", magnitude, infinity)), likely=False):
            self._flag(probes.MET_NAN, code.fcmp_unordered("uno", value, value))
            self._flag(probes.MET_INF, code.fcmp_ordered("==", magnitude, infinity))

    def _flag(self, fault: int, condition: Value) -> None:
        """Sets a bit of the whole kernel. Half of a masked tensor may meet the condition, so it is set only once."""
        code = self._code
        word = self._word(probes.FAULTS)
        is_unset = code.icmp_signed("==", code.and_(code.load(word, typ=I64), code.index(fault)), code.index(0))
        with code.if_then(code.and_(is_unset, code.any_lane(self._in_live_lanes(condition)))):
            code.atomic_rmw("or", word, code.index(fault), "monotonic")

    def blame(self, slot: int, blame: Value) -> None:
        """Keeps the greatest blame that any lane of any thread has."""
        code = self._code
        word = self._word(probes.BLAMES + slot)
        so_far = code.splat(code.resize(code.load(word, typ=I64), I32), width_of(blame))

        def keep(lane_blame: Value) -> None:
            code.atomic_rmw("max", word, code.resize(lane_blame, I64), "monotonic")

        with code.if_then(code.any_lane(code.icmp_signed(">", blame, so_far)), likely=False):
            self._values.for_each_live_lane(keep, blame)

    def _in_live_lanes(self, condition: Value) -> Value:
        mask = self._values.mask
        return self._code.and_(condition, mask) if width_of(condition) and mask is not None else condition

    def _report(self, origin: int, fault: int, condition: Value, *details: Value) -> None:
        """Sets a fault's bit where the condition holds. The first thread to set it also writes the details."""
        code = self._code
        fault_bits = probes.FAULTS + origin * probes.FAULT_WORDS
        condition = self._in_live_lanes(condition)

        def report_lane(is_fault: Value, *lane_details: Value) -> None:
            with code.if_then(is_fault):
                earlier_bits = code.atomic_rmw("or", self._word(fault_bits), code.index(fault), "monotonic")
                is_first = code.icmp_signed("==", code.and_(earlier_bits, code.index(fault)), code.index(0))
                with code.if_then(is_first):
                    for position, detail in enumerate(lane_details, fault_bits + 1):
                        code.store(detail, self._word(position))

        with code.if_then(code.any_lane(condition), likely=False):
            self._values.for_each_live_lane(report_lane, condition, *details)

    def watch(self, watch: Watch, value: Value) -> None:
        """Adds a value to its summary. A watched kernel runs on one thread, so this needs no lock."""
        summary = probes.WATCHES + watch.slot * probes.WATCH_WORDS
        integer_conversion = "uitofp" if watch.type == "i1" else "sitofp"
        conversion = "fpext" if is_float(watch.type) else integer_conversion

        def watch_lane(number: Value) -> None:
            self._count_and_sample(summary, number)
            self._update_figures(summary, number)

        self._values.for_each_live_lane(watch_lane, self._code.convert(conversion, value, F64))

    def _count_and_sample(self, summary: int, number: Value) -> None:
        code = self._code
        count = code.load(self._word(summary + probes.WATCH_COUNT), typ=I64)
        code.store(code.add(count, code.index(1)), self._word(summary + probes.WATCH_COUNT))
        with code.if_then(code.icmp_signed("<", count, code.index(probes.SAMPLES))):
            code.store(number, code.element(self._word(summary + probes.WATCH_SAMPLES), count, F64))

    def _update_figures(self, summary: int, number: Value) -> None:
        code = self._code
        is_nan = code.fcmp_unordered("uno", number, number)
        positions = [summary + figure for figure in probes.WATCH_FIGURES]
        so_far = (code.load(self._word(position), typ=F64) for position in positions)
        least, greatest, total, nan_count, magnitudes, zero_count = so_far
        is_zero = code.fcmp_ordered("==", number, number.type(0))
        figures = (
            code.intrinsic("minnum", least, number),
            code.intrinsic("maxnum", greatest, number),
            code.select(is_nan, total, code.fadd(total, number)),
            code.fadd(nan_count, code.uitofp(is_nan, F64)),
            code.select(is_nan, magnitudes, code.fadd(magnitudes, code.intrinsic("fabs", number))),
            code.fadd(zero_count, code.uitofp(is_zero, F64)),
        )
        for position, figure in zip(positions, figures):
            code.store(figure, self._word(position))
