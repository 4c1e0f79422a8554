"""The device's memory: storage for each allocation, filled with constants, parameters or stand-ins for them."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.errors import InputError, ProgramError
from dispatchlens_analyses.host.values import Allocation, Range
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.constants import Part
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.device.parameters import Parameters, StoredParameter
from dispatchlens_hal.device.storage import LOAD_TIME, Allocator, Gap, Storage, Weight
from dispatchlens_hal.protocol.common import Data, StandIn
from dispatchlens_hal.protocol.jobs import RunSettings
from dispatchlens_hal.synthetic import fill_synthetic

ELIDED_CONSTANT = "a constant that this needs is elided, so results would mean nothing; `profile` can still time it"


class OutOfBoundsError(ProgramError):
    """A command would leave its buffers, and is not launched."""


class StorageRegion(NamedTuple):
    """A run of bytes in a storage."""

    storage: Storage
    start: int
    end: int

    @classmethod
    def all_of(cls, data: Bytes) -> "StorageRegion":
        """Returns a region for memory that belongs to no allocation of the program."""
        return cls(Storage(data), 0, data.size)

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def data(self) -> Bytes:
        return self.storage.data[self.start : self.end]

    def part(self, start: int, end: int) -> "StorageRegion":
        """Returns the bytes between two offsets from the start of this region."""
        return StorageRegion(self.storage, self.start + start, self.start + end)

    def weights(self) -> list[Weight]:
        """Returns the typed parameters that the region holds a part of."""
        return [weight for weight in self.storage.weights if weight.start < self.end and self.start < weight.end]

    def take_gaps(self) -> list[Gap]:
        """Returns the gaps inside the region and forgets them, since the caller is about to fill them."""
        return self.storage.take_gaps(self.start, self.end)


@dataclass
class TransientMeter:
    """Counts the bytes of one call's transients."""

    live: int = 0
    peak: int = 0

    def add(self, size: int) -> None:
        self.live += size
        self.peak = max(self.peak, self.live)


class DeviceMemory:
    """Gives an allocation its storage when it is first used, and notes which data were synthetic."""

    def __init__(self, settings: RunSettings, allows_synthetic: bool) -> None:
        self.allocator = Allocator(settings.memory_bytes)
        self.allows_synthetic = allows_synthetic
        self.call = LOAD_TIME  # The number of the call that is running.
        self.stand_ins: set[StandIn] = set()
        self.parameters = Parameters(settings.parameters)
        self.transients = TransientMeter()
        self._last_seed = 0

    @property
    def data(self) -> Data:
        """Whether the run has used only the user's data so far."""
        return Data.SYNTHETIC if self.stand_ins else Data.GIVEN

    @property
    def is_loading(self) -> bool:
        """Whether the module's initializers are running, and no call has begun."""
        return self.call == LOAD_TIME

    def begin_call(self) -> None:
        self.call += 1
        self.transients = TransientMeter()

    def allocate(self, allocation: Allocation) -> None:
        """Gives an allocation its storage. As on IREE, that lasts until it is released or nothing refers to it."""
        storage = self.storage_of(allocation)
        if self.allocator.recycles:
            storage.recycle = weakref.finalize(allocation, self.allocator.give_back, storage.data)
        if allocation.kind == "transient":
            self.transients.add(storage.data.size)
            storage.uncount = weakref.finalize(allocation, self.transients.add, -storage.data.size)

    def storage_of(self, allocation: Allocation) -> Storage:
        if allocation.memory is None:
            _, size = _checked_bounds(allocation.whole, allocation.op)
            try:
                allocation.memory = self._new_storage(allocation, size)
            except MalformedError as error:
                raise ProgramError(str(error), allocation.op) from None
        storage: Storage = allocation.memory
        return storage

    def release(self, allocation: Allocation) -> None:
        """Takes the storage of a transient or a staging buffer away, for another to use."""
        if allocation.memory is None or allocation.kind not in ("transient", "staging"):
            return
        storage = self.storage_of(allocation)
        if storage.uncount:
            storage.uncount()
        if storage.recycle:
            storage.recycle()
        else:
            self.allocator.give_back(storage.data)
        allocation.memory = None

    def region_of(self, buffer_range: Range, op: Op | None) -> StorageRegion:
        """Returns the memory of a range. Raises `OutOfBoundsError`, at `op`, if the range leaves its buffer."""
        start, end = _checked_bounds(buffer_range, op)
        return StorageRegion(self.storage_of(buffer_range.placed.allocation), start, end)

    def bytes_of(self, buffer_range: Range, op: Op | None) -> Bytes:
        """Returns a view of a range's bytes as they are, gaps included."""
        return self.region_of(buffer_range, op).data

    def read_as(self, buffer_range: Range, element: str, op: Op) -> Bytes:
        """Returns a view of a range's bytes that are about to be read as an element type, with any gaps filled."""
        region = self.region_of(buffer_range, op)
        self.fill_gaps(region, element, (), op)
        return region.data

    def fill_gaps(self, region: StorageRegion, element: str, shape: Sequence[int], op: Op) -> None:
        """Makes up the missing weights in a region, or raises `InputError` if that is not allowed.

        This waits until they are first read, since only then is their type known.
        """
        storage = region.storage
        gaps = region.take_gaps()
        if gaps and not self.allows_synthetic:
            storage.gaps += gaps
            raise missing_weight(storage.missing_part, op)
        for gap in gaps:
            self.make_up(storage.data[gap.start : gap.end], element, shape, StandIn.WEIGHTS)

    def make_up(self, data: Bytes, element: str, shape: Sequence[int], stand_in: StandIn) -> None:
        """Fills memory with synthetic values, and notes that the run has used some."""
        self._last_seed += 1
        self.stand_ins.add(stand_in)
        fill_synthetic(data, element, shape, self._last_seed, is_weight=stand_in is StandIn.WEIGHTS)

    def _new_storage(self, allocation: Allocation, size: int) -> Storage:
        if not allocation.contents:
            return Storage(self.allocator.take(size, allocation.op), self.call)
        # A constant is loaded at its first use, but counts as made at load time, so that it outlives the call.
        parameters = [self._parameter_for(part, allocation.op) for part in allocation.contents]
        if len(parameters) == 1 and parameters[0]:
            # The mapped file serves as it is, without a copy.
            self.allocator.check(size, allocation.op)
            storage = Storage(parameters[0].read()[:size], LOAD_TIME)
        else:
            storage = Storage(self.allocator.take_new(size, allocation.op), LOAD_TIME)
            for part, parameter in zip(allocation.contents, parameters):
                _load_part(storage, part, parameter)
        for part, parameter in zip(allocation.contents, parameters):
            if part.parameter and parameter and parameter.element:
                storage.weights.append(
                    Weight(part.offset, part.offset + part.length, part.parameter.key, parameter.element)
                )
        return storage

    def _parameter_for(self, part: Part, op: Op | None) -> StoredParameter | None:
        """Returns the parameter that holds a part of a constant, or None if no parameter file has that part."""
        if part.parameter is None:
            return None
        scope, key = part.parameter
        parameter = self.parameters.find(scope, key)
        if parameter and parameter.length < part.length:
            raise InputError(
                f"the parameter '{key}' has {parameter.length} bytes, but the program reads {part.length}", op
            )
        return parameter


def _checked_bounds(buffer_range: Range, op: Op | None) -> tuple[int, int]:
    """Returns a range's start and end in the allocation that holds it. Raises if it leaves that, or its tensor."""
    _bounds_in_allocation(buffer_range, op)
    return _bounds_in_allocation(buffer_range.placed, op)


def _bounds_in_allocation(buffer_range: Range, op: Op | None) -> tuple[int, int]:
    allocation, offset, length = buffer_range
    if not (isinstance(offset, int) and isinstance(length, int) and isinstance(allocation.size, int)):
        raise ProgramError("the size of a buffer is not known", op)
    if length < 0 or (length and not 0 <= offset <= allocation.size - length):
        raise OutOfBoundsError(
            f"bytes {offset} to {offset + length} lie outside a buffer of {allocation.size} bytes", op
        )
    return offset, offset + length


def _load_part(storage: Storage, part: Part, parameter: StoredParameter | None) -> None:
    """Copies a part of a constant into its storage, or leaves a gap if we do not have its bytes."""
    end = part.offset + part.length
    if parameter:
        storage.data[part.offset : end] = parameter.read()[: part.length]
    elif part.decode:
        storage.data[part.offset : end] = np.frombuffer(part.decode(), np.uint8)[: part.length]
    else:
        storage.gaps.append(Gap(part.offset, end))
        storage.missing_part = part


def missing_weight(part: Part | None, op: Op | None) -> InputError:
    """Returns the error for an op that needs a constant which is elided, or in no parameter file."""
    if part is None or part.parameter is None:
        return InputError(ELIDED_CONSTANT, op)
    scope, key = part.parameter
    of_scope = f" of the scope {scope!r}" if scope else ""
    return InputError(f"the parameter '{key}'{of_scope} is missing", op, remedy=Remedy(Setting.PARAMETERS))
