"""The code that instruments add to a kernel: records in the ring, counters, and fault reports."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from llvmlite import ir

from dispatchlens_analyses import captures
from dispatchlens_analyses.kernels.ir import Buffer, Kernel, delinearize
from dispatchlens_analyses.symbolic.nodes import Index, Node, variable
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler import probes
from dispatchlens_hal.compiler.emit import memory
from dispatchlens_hal.compiler.emit.instructions import F64, I1, I8, I32, I64, POINTER, Value, element_of, width_of
from dispatchlens_hal.compiler.target import Instruments

if TYPE_CHECKING:
    from dispatchlens_hal.compiler.emit.expressions import Expressions

_TEXT_LIMIT = 248


class Recorder:
    def __init__(self, values: Expressions, kernel: Kernel, instruments: Instruments, area: Value) -> None:
        self.values, self.code, self.kernel, self.instruments, self.area = (
            values,
            values.code,
            kernel,
            instruments,
            area,
        )
        self.counts_accesses = instruments.memory
        self.traffic: dict[int, Value] = {}

    def _word(self, position: int) -> Value:
        return self.code.element(self.area, self.code.index(position), I64)

    def begin(self, workgroup: Value, count: Index, thread: Value) -> None:
        code, values, ring = self.code, self.values, self.kernel.ring
        if self.instruments.workgroups:
            self.ring = code.load(self._word(probes.RING), typ=POINTER)
            self.ring_size, site = (code.load(self._word(each), typ=I64) for each in (probes.RING_SIZE, probes.SITE))
        elif ring and self.kernel.site_id:
            self.ring, site = values.base_of(ring), values.value(self.kernel.site_id)
            self.ring_size = values.value(ring.byte_length - captures.RING_PADDING)
        else:
            return
        grid: list[Index] = (
            [self.kernel.parameters[axis] for axis in range(3)] if self.kernel.uses_grid else [count, 1, 1]
        )
        number = variable(count)
        with values.scope({number: workgroup}):
            fields = [values.value(each) for each in (*delinearize(number, grid[::-1])[::-1], *grid)]
        self.key, place = self._reserve(32)
        for position, field in enumerate((code.shl(site, code.index(8)), *fields, thread)):
            code.store(code.trunc(field, I32), code.element(place, code.index(position), I32))
        for span in self.kernel.spans if self.counts_accesses else ():
            for word in (
                range(probes.TRAFFIC_WORDS) if span.binding is not None and span.binding < probes.BINDING_LIMIT else ()
            ):
                slot = self.traffic[probes.TRAFFIC + (span.binding or 0) * probes.TRAFFIC_WORDS + word] = code.slot(I64)
                code.store(code.index(0), slot)

    def end(self) -> None:
        for position, slot in self.traffic.items():
            self.code.atomic_rmw("add", self._word(position), self.code.load(slot, typ=I64), "monotonic")

    def _reserve(self, size: int | Value) -> tuple[Value, Value]:
        """The offset and address of a new record."""
        code = self.code
        head = code.element(self.ring, code.add(self.ring_size, code.index(captures.RING_PADDING - 8)), I8)
        old = code.atomic_rmw("add", head, code.index(size) if isinstance(size, int) else size, "monotonic")
        offset = code.and_(old, code.sub(self.ring_size, code.index(1)))
        return offset, code.element(self.ring, offset, I8)

    def _header(self, tag: int, fields: Value) -> Value:
        code = self.code
        return code.or_(code.or_(code.index(tag), code.shl(fields, code.index(8))), code.shl(self.key, code.index(24)))

    def _record(self, tag: int, fields: Value, payload: Value) -> None:
        _, place = self._reserve(16)
        self.code.store(self._header(tag, fields), place)
        self.code.store(payload, self.code.element(place, self.code.index(1), I64))

    def _each_lane(self, action: Callable[..., None], *operands: Value) -> None:
        code, width = self.code, max(map(width_of, operands))
        if not width:
            action(*operands)
            return
        mask, operands = (
            self.values.mask or code.number(I1, 1, width),
            tuple(code.splat(each, width) for each in operands),
        )
        with code.counting(code.index(0), code.index(width)) as lane, code.if_then(code.extract_element(mask, lane)):
            action(*(code.extract_element(each, lane) for each in operands))

    def access(self, buffer: Buffer, is_store: bool, place: Value, value: Value, stride: Index | None) -> None:
        """A contiguous vector is one access. Any other is one for each lane."""
        first = probes.TRAFFIC + (buffer.binding or 0) * probes.TRAFFIC_WORDS + 2 * is_store
        if buffer.binding is None or first not in self.traffic:
            return
        code, width, size = self.code, width_of(value), memory.byte_count(value)

        def note(address: Value, length: Value) -> None:
            self._record(captures.STORE_TAG if is_store else captures.LOAD_TAG, length, address)
            for slot, amount in ((self.traffic[first], code.index(1)), (self.traffic[first + 1], length)):
                code.store(code.add(code.load(slot, typ=I64), amount), slot)

        address, mask = code.convert("ptrtoint", place, I64), self.values.mask
        if stride == 1:
            lanes = (
                code.index(width)
                if mask is None
                else code.intrinsic("vector.reduce.add", code.resize(mask, I64), result=I64)
            )
            note(address, code.mul(lanes, code.index(size)))
            return
        if isinstance(stride, int):
            address = code.add(
                code.splat(address, width), code.numbers(I64, range(0, width * stride * size, stride * size))
            )
        self._each_lane(note, address, code.index(size))

    def effect(self, name: str, operands: Sequence[Node], detail: Any) -> None:
        """One of the hal.instrument ops that the IR itself holds."""
        code = self.code
        if name == "print":
            self._print(detail, operands)
        elif name == "value":
            kind, value = operands[0].type, self.values.value(operands[0])
            number = captures.VALUE_TYPES.index(
                kind if kind in captures.VALUE_TYPES else "f32" if is_float(kind) else "u8"
            )
            stored = (
                memory.to_storage(code, value, kind) if kind in captures.VALUE_TYPES or not is_float(kind) else value
            )
            bits = code.resize(code.convert("bitcast", stored, ir.IntType(8 * memory.byte_count(stored))), I64)
            self._each_lane(
                lambda each: self._record(captures.VALUE_TAG, code.index(number | detail % 256 << 8), each), bits
            )
        else:
            (load,), tag = operands, captures.STORE_TAG if name == "store" else captures.LOAD_TAG
            place = code.element(
                self.values.base_of(load.detail), self.values.value(load.args[0]), memory.storage_type(load.type)
            )
            size = self.values.value(load.detail.bytes_of(1))
            self._each_lane(lambda each: self._record(tag, size, each), code.convert("ptrtoint", place, I64))

    def _print(self, template: str, operands: Sequence[Node]) -> None:
        """The C library formats the values. It sees only conversions that we write, one for each value."""
        code, arguments, left = self.code, [], list(operands)

        def conversion(found: re.Match[str]) -> str:
            if found[0] == "%%" or not found[2] or not left:
                return "%%" + found[0].strip("%")
            operand = left.pop(0)
            value = self.values.value(operand)
            arguments.append(
                code.convert("fpext", value, F64)
                if is_float(operand.type)
                else code.resize(value, I64, operand.type != "i1")
            )
            length, letters = ("", "geEfG") if is_float(operand.type) else ("ll", "diuxXo")
            return f"%{found[1]}{length}{found[2] if found[2] in letters else letters[0]}"

        text = re.sub(r"%%|%([-+ 0]?\d{0,2}(?:\.\d{1,2})?)(?:[lhz]*([a-zA-Z]))?", conversion, template).encode() + b"\0"
        pattern, line = code.slot(ir.ArrayType(I8, len(text))), code.slot(I8, _TEXT_LIMIT + 1)
        code.store(ir.Constant(ir.ArrayType(I8, len(text)), bytearray(text)), pattern)
        function = code.module.globals.get("snprintf") or ir.Function(
            code.module, ir.FunctionType(I32, [POINTER, I64, POINTER], var_arg=True), "snprintf"
        )
        written = code.zext(code.call(function, [line, code.index(_TEXT_LIMIT + 1), pattern, *arguments]), I64)
        length = code.intrinsic("umin", written, code.index(_TEXT_LIMIT))
        _, place = self._reserve(code.and_(code.add(length, code.index(23)), code.index(-16)))
        code.store(self._header(captures.PRINT_TAG, length), place)
        code.external("memcpy", POINTER, code.element(place, code.index(8), I8), line, length)

    def _report(self, origin: int, fault: int, condition: Value, *details: Value) -> None:
        code, first = self.code, probes.FAULTS + origin * probes.FAULT_WORDS
        if width_of(condition) and self.values.mask is not None:
            condition = code.and_(condition, self.values.mask)

        def note(is_fault: Value, *values: Value) -> None:
            with code.if_then(is_fault):
                before = code.atomic_rmw("or", self._word(first), code.index(fault), "monotonic")
                with code.if_then(code.icmp_signed("==", code.and_(before, code.index(fault)), code.index(0))):
                    for position, value in enumerate(values, first + 1):
                        code.store(value, self._word(position))

        with code.if_then(code.any_lane(condition), likely=False):
            self._each_lane(note, condition, *details)

    def check_index(self, origin: int, index: Value, extent: Value) -> None:
        if self.instruments.checks:
            self._report(origin, probes.OUT_OF_BOUNDS, self.code.icmp_unsigned(">=", index, extent), index, extent)

    def probe(self, expression: Node, values: Sequence[Value]) -> None:
        code, (result, guard, *operands) = self.code, values
        if not is_float(expression.type):
            self._report(
                expression.detail,
                probes.DIVISION_BY_ZERO,
                code.and_(guard, code.icmp_signed("==", operands[1], code.like(result, 0))),
            )
            return
        for fault, test in ((probes.MADE_NAN, "uno"), (probes.MADE_INF, "==")):

            def is_special(value: Value, test: str = test) -> Value:
                return code.fcmp_unordered(test, code.intrinsic("fabs", value), code.like(value, math.inf))

            is_new = code.and_(guard, is_special(result))
            for operand in (each for each in operands if not isinstance(element_of(each), ir.IntType)):
                is_new = code.and_(is_new, code.not_(is_special(operand)))
            if fault == probes.MADE_INF:
                is_new = code.and_(is_new, code.fcmp_ordered("ord", result, result))
            self._report(expression.detail, fault, is_new)

    def watch(self, expression: Node, operands: Sequence[Value]) -> None:
        """A watched kernel runs on one thread, so the summary needs no lock."""
        code, first = self.code, probes.WATCHES + expression.detail * probes.WATCH_WORDS
        how = "fpext" if is_float(expression.type) else "uitofp" if expression.type == "i1" else "sitofp"

        def note(value: Value) -> None:
            count = code.load(self._word(first), typ=I64)
            code.store(code.add(count, code.index(1)), self._word(first))
            with code.if_then(code.icmp_signed("<", count, code.index(probes.SAMPLES))):
                code.store(value, code.element(self._word(first + 5), count, F64))
            is_nan = code.fcmp_unordered("uno", value, value)
            least, greatest, whole, nans = (code.load(self._word(first + place), typ=F64) for place in range(1, 5))
            updated = (
                code.intrinsic("minnum", least, value),
                code.intrinsic("maxnum", greatest, value),
                code.select(is_nan, whole, code.fadd(whole, value)),
                code.fadd(nans, code.uitofp(is_nan, F64)),
            )
            for place, each in enumerate(updated, first + 1):
                code.store(each, self._word(place))

        self._each_lane(note, code.convert(how, operands[0], F64))
