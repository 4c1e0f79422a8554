"""The instruments that write to the probe area: reports of faults, and summaries of watched values."""

import math
from collections.abc import Sequence

from llvmlite import ir

from dispatchlens_analyses.symbolic.nodes import Node
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler import probes
from dispatchlens_hal.compiler.emit.instructions import F64, I64, Value, element_of, width_of
from dispatchlens_hal.compiler.emit.values import Values

# The float comparisons with an infinity that pick out each kind of special value.
_IS_NAN = "uno"
_IS_INF_OR_NAN = "=="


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

    def check_op(self, probe: Node, result: Value, is_reached: Value, operands: Sequence[Value]) -> None:
        """Reports an integer division by zero, or a float op that makes a NaN or an Inf from operands without one."""
        code = self._code
        origin = probe.detail
        if not is_float(probe.type):
            divides_by_zero = code.icmp_signed("==", operands[1], code.like(result, 0))
            self._report(origin, probes.DIVISION_BY_ZERO, code.and_(is_reached, divides_by_zero))
            return

        floats = [operand for operand in operands if not isinstance(element_of(operand), ir.IntType)]
        self._report(origin, probes.MADE_NAN, self._is_first_to_be(_IS_NAN, result, is_reached, floats))
        made_non_finite = self._is_first_to_be(_IS_INF_OR_NAN, result, is_reached, floats)
        self._report(origin, probes.MADE_INF, code.and_(made_non_finite, code.fcmp_ordered("ord", result, result)))

    def _is_first_to_be(self, test: str, result: Value, is_reached: Value, operands: Sequence[Value]) -> Value:
        """Returns whether the result is special in some way, while none of the operands is."""
        code = self._code

        def is_special(value: Value) -> Value:
            return code.fcmp_unordered(test, code.intrinsic("fabs", value), code.like(value, math.inf))

        is_first = code.and_(is_reached, is_special(result))
        for operand in operands:
            is_first = code.and_(is_first, code.not_(is_special(operand)))
        return is_first

    def _report(self, origin: int, fault: int, condition: Value, *details: Value) -> None:
        """Sets a fault's bit where the condition holds. The first thread to set it also writes the details."""
        code = self._code
        fault_bits = probes.FAULTS + origin * probes.FAULT_WORDS
        if width_of(condition) and self._values.mask is not None:
            condition = code.and_(condition, self._values.mask)

        def report_lane(is_fault: Value, *lane_details: Value) -> None:
            with code.if_then(is_fault):
                earlier_bits = code.atomic_rmw("or", self._word(fault_bits), code.index(fault), "monotonic")
                is_first = code.icmp_signed("==", code.and_(earlier_bits, code.index(fault)), code.index(0))
                with code.if_then(is_first):
                    for position, detail in enumerate(lane_details, fault_bits + 1):
                        code.store(detail, self._word(position))

        with code.if_then(code.any_lane(condition), likely=False):
            self._values.for_each_live_lane(report_lane, condition, *details)

    def watch(self, watch: Node, value: Value) -> None:
        """Adds a value to its summary. A watched kernel runs on one thread, so this needs no lock."""
        summary = probes.WATCHES + watch.detail * probes.WATCH_WORDS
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
        least, greatest, total, nan_count = (code.load(self._word(position), typ=F64) for position in positions)
        figures = (
            code.intrinsic("minnum", least, number),
            code.intrinsic("maxnum", greatest, number),
            code.select(is_nan, total, code.fadd(total, number)),
            code.fadd(nan_count, code.uitofp(is_nan, F64)),
        )
        for position, figure in zip(positions, figures):
            code.store(figure, self._word(position))
