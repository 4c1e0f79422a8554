"""Emits each load and store in the cheapest form that its stride across the lanes allows."""

from collections.abc import Iterator

from dispatchlens_analyses.kernels.ir import Buffer, Load
from dispatchlens_analyses.symbolic.building import substitute
from dispatchlens_analyses.symbolic.nodes import Index, Node, from_terms, plain, stride_along, terms_of
from dispatchlens_grammar.values.types import storage_bits
from dispatchlens_hal.compiler.emit import memory
from dispatchlens_hal.compiler.emit.buffers import Buffers
from dispatchlens_hal.compiler.emit.instructions import I8, I32, I64, VOID, Value
from dispatchlens_hal.compiler.emit.instruments import TraceEmitter
from dispatchlens_hal.compiler.emit.values import Values
from dispatchlens_hal.compiler.nests import SHUFFLED_STRIDES, is_sub_byte

# The operands of `llvm.prefetch`.
_INTO_L2 = I32(2)
_AS_DATA = I32(1)
_SHORTEST_PACKED_RUN = 8  # Lanes. Fewer might not fill a byte.


class Accesses:
    """Emits the accesses of one stage. An access is a `Load` with one flat index, also where it is stored to."""

    def __init__(self, values: Values, buffers: Buffers, tracing: TraceEmitter) -> None:
        self._values = values
        self._code = values.code
        self._buffers = buffers
        self._tracing = tracing
        self._bypassed: Buffer | None = None
        self._in_first_lane: dict[tuple[Index, Node], Node] = {}

    def load(self, access: Load) -> Value:
        """Returns the elements of an access as they lie in memory. `memory.from_storage` makes values of them."""
        code = self._code
        base = self._buffers.base_of(access.buffer)
        if (repeated := self._load_repeated(access, base)) is not None:
            return repeated
        if is_sub_byte(access.type):
            return self._load_sub_bytes(access, base)

        width = self._values.width(access)
        mask = self._values.mask
        element = memory.storage_type(access.type)
        stride = self._stride(access)
        run_stride = stride if isinstance(stride, int) and stride in (1, *SHUFFLED_STRIDES) else None
        address = code.element(base, self._position(access, is_run=run_stride is not None), element)
        if not width or run_stride == 1:
            value = memory.load_run(code, address, element, width, mask)
        elif run_stride is not None:
            value = memory.load_strided(code, address, element, width, mask, run_stride)
        else:
            value = memory.gather(code, address, element, mask)
        self._tracing.access(access.buffer, address, value, run_stride, is_store=False)
        return value

    def _load_repeated(self, access: Load, base: Value) -> Value | None:
        """Loads each element once if runs of neighbouring lanes read the same, as they do the scale of a group."""
        lanes, code = self._values.lanes, self._code
        (position,) = access.args
        if lanes is None or lanes.mask is not None or lanes.counter.extent != lanes.width:
            return None
        moving = [factor for term in terms_of(position) for factor in term if factor.free & lanes.varying]
        if len(moving) != 1 or moving[0].op != "floordiv" or moving[0].args[0] is not lanes.counter:
            return None
        run = plain(moving[0].args[1])
        if not isinstance(run, int) or run <= 0:
            return None
        own = [substitute([access], {lanes.counter: lane})[0].expect(Load) for lane in range(0, lanes.width, run)]
        element = memory.storage_type(access.type)
        if terms_of(position).get((moving[0],)) == 1 and not is_sub_byte(access.type):
            address = code.element(base, self._position(own[0], is_run=False), element)
            elements = memory.load_run(code, address, element, len(own), None)
            self._tracing.access(access.buffer, address, elements, 1, is_store=False)
        else:
            elements = code.number(element, 0, len(own))
            for number, each in enumerate(own):
                elements = code.insert_element(elements, self.load(each), I32(number))
        return code.shuffle(elements, elements, [lane // run for lane in range(lanes.width)])

    def _load_sub_bytes(self, access: Load, base: Value) -> Value:
        bits = storage_bits(access.type)
        mask = self._values.mask
        is_run = self._is_packed_run(access)
        position = self._position(access, is_run)
        if is_run:
            return memory.load_packed_run(self._code, base, position, bits, self._values.width(access), mask)
        return memory.load_packed(self._code, base, position, bits, mask)

    def _is_packed_run(self, access: Load) -> bool:
        """Returns whether the lanes read neighbouring sub-byte elements, of which the first starts a byte."""
        lanes = self._values.lanes
        if lanes is None or self._stride(access) != 1 or lanes.width < _SHORTEST_PACKED_RUN:
            return False
        elements_per_byte = 8 // storage_bits(access.type)
        return (access.args[0] - lanes.counter) % elements_per_byte == 0

    def store(self, access: Load, value: Value, has_room: bool = False) -> None:
        """Stores a value in every live lane, or in all lanes of a run that `has_room`, since a mask can be slow."""
        code = self._code
        base = self._buffers.base_of(access.buffer)
        width = self._values.width(access)
        stored = memory.to_storage(code, code.splat(value, width), access.type)
        if is_sub_byte(access.type):
            memory.store_packed(code, stored, base, self._position(access, is_run=False), storage_bits(access.type))
            return

        is_run = self._stride(access) == 1
        address = code.element(base, self._position(access, is_run), memory.storage_type(access.type))
        if width and not is_run:
            memory.scatter(code, stored, address, self._values.mask)
        elif access.buffer is self._bypassed:
            store = code.store(stored, address, align=width * memory.byte_count(stored))
            store.set_metadata("nontemporal", code.module.add_metadata([I32(1)]))
        else:
            memory.store_run(code, stored, address, None if has_room else self._values.mask)
        self._tracing.access(access.buffer, address, stored, 1 if is_run else None, is_store=True)

    def bypassing_caches(self, buffer: Buffer, width: int) -> Iterator[None]:
        """Opens a branch in which stores to a buffer are non-temporal, and then one for a misaligned buffer."""
        code = self._code
        address = code.ptrtoint(self._buffers.base_of(buffer), I64)
        misalignment = code.and_(address, code.index(width * storage_bits(buffer.element) // 8 - 1))
        with code.if_else(code.icmp_signed("==", misalignment, code.index(0))) as (aligned, otherwise):
            with aligned:
                self._bypassed = buffer
                yield
                self._bypassed = None
                code.external("llvm.x86.sse.sfence", VOID)  # Other threads may not see such stores before it.
            with otherwise:
                yield

    def prefetch(self, access: Load, is_for_writing: bool) -> None:
        """Prefetches the cache lines of an element, or of a vector of neighbours. They may lie outside their buffer."""
        code = self._code
        element = memory.storage_type(access.type)
        first = code.element(self._buffers.base_of(access.buffer), self._position(access, is_run=True), element)
        length = max(self._values.width(access), 1) * storage_bits(access.type) // 8
        for offset in range(0, length, code.target.caches.line_bytes):
            address = code.element(first, code.index(offset), I8)
            code.intrinsic("prefetch", address, I32(int(is_for_writing)), _INTO_L2, _AS_DATA, result=VOID)

    def _stride(self, access: Load) -> Index | None:
        """Returns the elements between neighbouring lanes, or None if the access is scalar or has no one stride."""
        lanes = self._values.lanes
        (position,) = access.args
        if lanes is None or position.free & lanes.varying != {lanes.counter}:
            return None
        return stride_along(position, lanes.counter)

    def _position(self, access: Load, is_run: bool) -> Value:
        """Returns the index of an access. A run needs only that of its first lane."""
        # Unrolled accesses differ only by constants, and so share the rest.
        terms = terms_of(access.args[0])
        offset = terms.pop((), 0)
        start = from_terms(terms)
        lanes = self._values.lanes
        if is_run and lanes is not None:
            if (start, lanes.first) not in self._in_first_lane:
                (self._in_first_lane[start, lanes.first],) = substitute([start], {lanes.counter: lanes.first})
            start = self._in_first_lane[start, lanes.first]
        position = self._values.value(start)
        return self._code.add(position, self._code.like(position, offset)) if offset else position
