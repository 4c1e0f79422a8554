"""The bindings of a launch, as the types that a kernel reads them as."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.types import PACKED_BIT, storage_bits
from dispatchlens_hal.arrays import Bytes, array_from, copy_into
from dispatchlens_hal.stepping.memory import Space, Storage
from dispatchlens_hal.stepping.values import Array, dtype_of


class Span(NamedTuple):
    """The part of a binding that a kernel names as one tensor or memref. `start` and `end` count bytes."""

    binding: int
    element: str
    shape: tuple[int, ...]
    start: int
    end: int


class Bindings:
    """Makes a storage for each type that a binding is used as. Writes go to the binding's own bytes."""

    def __init__(
        self,
        contents: Sequence[Bytes],
        unwritten: Sequence[Array | None] = (),
        on_span: Callable[[Span], None] | None = None,
    ) -> None:
        self.contents = contents
        self.spans: list[Span] = []
        self._unwritten = dict(enumerate(unwritten))
        self._on_span = on_span
        self._storages: dict[tuple[int, str], Storage] = {}

    def storage(self, span: Span, origin: int) -> Storage:
        """Returns the whole binding of a span. `origin` marks the elements that were unwritten before the launch."""
        if not 0 <= span.binding < len(self.contents):
            raise MalformedError(f"the launch has no binding {span.binding}")
        if span not in self.spans:
            self.spans.append(span)
            if self._on_span:
                self._on_span(span)
        key = (span.binding, span.element)
        if key not in self._storages:
            self._storages[key] = self._new_storage(span.binding, span.element, origin)
        return self._storages[key]

    def storages(self) -> Iterator[tuple[int, Storage]]:
        return ((binding, storage) for (binding, _), storage in self._storages.items())

    def finish(self) -> list[Array]:
        """Writes packed elements back, and returns which bytes of each binding were written."""
        written = [np.zeros(content.size, np.bool_) for content in self.contents]
        for (binding, element), storage in self._storages.items():
            if storage.written is None:
                continue
            is_written = _by_byte(storage.written, element)
            if storage_bits(element) < 8:
                packed = np.empty_like(self.contents[binding])
                copy_into(packed, storage.data, element, storage.data.shape)
                self.contents[binding][is_written] = packed[is_written]
            written[binding][: is_written.size] |= is_written
        return written

    def undefined(self) -> list[Array | None]:
        """Returns which bytes of each binding were written with what was undefined, or None if none were."""
        undefined: list[Array | None] = [None] * len(self.contents)
        for (binding, element), storage in self._storages.items():
            if storage.written is not None and storage.origins is not None:
                flags = _by_byte(storage.written & (storage.origins != 0), element)
                if flags.any():
                    undefined[binding] = np.pad(flags, (0, self.contents[binding].size - flags.size))
        return undefined

    def _new_storage(self, binding: int, element: str, origin: int) -> Storage:
        content = self.contents[binding]
        bits = storage_bits(element)
        count = content.size * 8 // bits
        if bits < 8:
            data = array_from(content, element, [count]).astype(dtype_of(element))
        else:
            data = content[: count * bits // 8].view(dtype_of(element))
        storage = Storage(data, "i1" if element == PACKED_BIT else element, Space.BINDING, count)
        storage.name = f"binding {binding}"
        unwritten = self._unwritten.get(binding)
        if origin and unwritten is not None:
            whole_bytes = unwritten[: count * bits // 8]
            by_element = whole_bytes.repeat(8 // bits) if bits < 8 else whole_bytes.reshape(count, bits // 8).max(1)
            storage.first_origins = by_element * np.int32(origin)
            storage.origins = storage.first_origins.copy()
        return storage


def _by_byte(flags: Array, element: str) -> Array:
    """Returns a flag for each byte, given one for each element."""
    bits = storage_bits(element)
    return np.repeat(flags, bits // 8) if bits >= 8 else np.asarray(flags.reshape(-1, 8 // bits).any(axis=1))
