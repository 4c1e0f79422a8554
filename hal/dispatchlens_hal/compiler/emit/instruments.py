"""The instruments that trace a kernel: a record of each workgroup, access and `hal.instrument` op."""

import functools
from collections.abc import Sequence

from llvmlite import ir

from dispatchlens_analyses import captures
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.kernels.ir import (
    GRID_SLOTS,
    AccessRecord,
    Buffer,
    Kernel,
    Load,
    Record,
    TextRecord,
    ValueRecord,
    delinearize,
)
from dispatchlens_analyses.symbolic.nodes import Index, Node, variable
from dispatchlens_grammar.values.types import is_float
from dispatchlens_hal.compiler import probes
from dispatchlens_hal.compiler.emit import memory
from dispatchlens_hal.compiler.emit.buffers import Buffers, StageArguments
from dispatchlens_hal.compiler.emit.instructions import I64, POINTER, Value, width_of
from dispatchlens_hal.compiler.emit.ring import RingWriter
from dispatchlens_hal.compiler.emit.values import Values
from dispatchlens_hal.compiler.target import Instruments

_ORDINAL_LIMIT = 256  # A value's record has one byte for its type, and one for its ordinal.


class TraceEmitter:
    """Emits the tracing of one stage. If neither the instruments nor the kernel ask for any, it emits nothing."""

    def __init__(
        self, values: Values, buffers: Buffers, arguments: StageArguments, kernel: Kernel, instruments: Instruments
    ) -> None:
        self._values = values
        self._code = values.code
        self._buffers = buffers
        self._arguments = arguments
        self._kernel = kernel
        self._instruments = instruments
        self._ring: RingWriter | None = None
        # A workgroup counts its traffic on the stack. These are its slots, by the probe word that each is added to.
        self._counters: dict[int, Value] = {}

    @property
    def counts_accesses(self) -> bool:
        """Whether accesses are traced, in which case none may be made twice."""
        return self._instruments.memory

    def begin(self, workgroup_count: Index) -> None:
        """Emits the start of a workgroup."""
        site = self._open_ring()
        if self._ring is None:
            return
        self._ring.write_workgroup(site, [*self._place_in_grid(workgroup_count), self._arguments.thread])
        if self.counts_accesses:
            self._zero_counters()

    def end(self) -> None:
        """Emits the end of a workgroup, which adds its counts to those of the launch."""
        code = self._code
        for position, counter in self._counters.items():
            code.atomic_rmw("add", self._word(position), code.load(counter, typ=I64), "monotonic")

    def _word(self, position: int) -> Value:
        return self._code.word(self._arguments.probe_area, position)

    def _open_ring(self) -> Value | None:
        """Finds our own ring, or else the one that the kernel's IR names. Returns the number of the dispatch site."""
        code = self._code
        values = self._values
        kernel = self._kernel
        if self._instruments.workgroups:
            ring = code.load(self._word(probes.RING), typ=POINTER)
            size = code.load(self._word(probes.RING_SIZE), typ=I64)
            site = code.load(self._word(probes.SITE), typ=I64)
        elif kernel.ring is not None and kernel.site_id is not None:
            ring = self._buffers.base_of(kernel.ring)
            site = values.value(kernel.site_id)
            size = values.value(kernel.ring.byte_length - captures.RING_PADDING)
        else:
            return None
        self._ring = RingWriter(values, ring, size)
        return site

    def _place_in_grid(self, workgroup_count: Index) -> list[Value]:
        """Returns the workgroup's x, y and z, and then the size of the grid along each."""
        grid: list[Index] = [workgroup_count, 1, 1]
        if self._kernel.uses_grid:
            grid = [self._kernel.parameters[axis] for axis in range(GRID_SLOTS)]
        workgroup = variable(workgroup_count)
        z, y, x = delinearize(workgroup, grid[::-1])
        with self._values.scope({workgroup: self._arguments.workgroup}):
            return [self._values.value(field) for field in (x, y, z, *grid)]

    def _zero_counters(self) -> None:
        code = self._code
        for span in self._kernel.spans:
            if span.binding is None or span.binding >= probes.BINDING_LIMIT:
                continue
            for word in range(probes.TRAFFIC_WORDS):
                counter = code.slot(I64)
                code.store(code.index(0), counter)
                self._counters[_traffic_of(span.binding) + word] = counter

    def access(self, buffer: Buffer, address: Value, value: Value, stride: int | None, is_store: bool) -> None:
        """Traces an access to a binding. A contiguous vector is one access, and any other is one for each lane.

        With a stride, `address` is that of the first lane. Without one, there is an address for each lane.
        """
        if buffer.binding is None or _traffic_of(buffer.binding) not in self._counters:
            return
        code = self._code
        note = functools.partial(self._note_access, buffer.binding, is_store)
        width = width_of(value)
        element_bytes = memory.byte_count(value)
        address = code.convert("ptrtoint", address, I64)
        if stride == 1:
            note(address, code.mul(self._count_live_lanes(width), code.index(element_bytes)))
            return
        if stride is not None:
            offsets = [lane * stride * element_bytes for lane in range(width)]
            address = code.add(code.splat(address, width), code.numbers(I64, offsets))
        self._values.for_each_live_lane(note, address, code.index(element_bytes))

    def _count_live_lanes(self, width: int) -> Value:
        code = self._code
        mask = self._values.mask
        if mask is None:
            return code.index(width)
        return code.intrinsic("vector.reduce.add", code.resize(mask, I64), result=I64)

    def _note_access(self, binding: int, is_store: bool, address: Value, length: Value) -> None:
        code = self._code
        self._writer().write(_access_tag(is_store), length, address)
        count_word = _traffic_of(binding) + (probes.TRAFFIC_STORES if is_store else probes.TRAFFIC_LOADS)
        bytes_word = count_word + 1
        for word, amount in ((count_word, code.index(1)), (bytes_word, length)):
            counter = self._counters[word]
            code.store(code.add(code.load(counter, typ=I64), amount), counter)

    def effect(self, record: Record, operands: Sequence[Node]) -> None:
        """Emits a `hal.instrument` op that the kernel's IR holds."""
        match record:
            case TextRecord(template):
                self._writer().write_text(template, operands)
            case ValueRecord(ordinal):
                self._record_value(operands[0], ordinal)
            case AccessRecord(is_store):
                self._record_stated_access(operands[0].expect(Load), is_store)

    def _record_value(self, operand: Node, ordinal: int) -> None:
        code = self._code
        kind = operand.type
        value = self._values.value(operand)
        # The format has no name for some types. Such a float is recorded as the f32 that holds it.
        recorded_kind = kind
        if kind not in captures.VALUE_TYPES:
            recorded_kind = "f32" if is_float(kind) else "u8"
        if recorded_kind != "f32":
            value = memory.to_storage(code, value, kind)
        bits = code.convert("bitcast", value, ir.IntType(8 * memory.byte_count(value)))

        fields = captures.VALUE_TYPES.index(recorded_kind) | (ordinal % _ORDINAL_LIMIT) << 8
        write = functools.partial(self._writer().write, captures.VALUE_TAG, code.index(fields))
        self._values.for_each_live_lane(write, code.resize(bits, I64))

    def _record_stated_access(self, access: Load, is_store: bool) -> None:
        address = self._buffers.address_of(access)
        length = self._values.value(access.buffer.bytes_of(1))
        write = functools.partial(self._writer().write, _access_tag(is_store), length)
        self._values.for_each_live_lane(write, self._code.convert("ptrtoint", address, I64))

    def _writer(self) -> RingWriter:
        if self._ring is None:
            origin = next(iter(self._kernel.origins), None)
            raise ProgramError("this kernel writes a record, but has no hal.instrument.workgroup", origin)
        return self._ring


def _traffic_of(binding: int) -> int:
    """Returns the first probe word of a binding's counters."""
    return probes.TRAFFIC + binding * probes.TRAFFIC_WORDS


def _access_tag(is_store: bool) -> int:
    return captures.STORE_TAG if is_store else captures.LOAD_TAG
