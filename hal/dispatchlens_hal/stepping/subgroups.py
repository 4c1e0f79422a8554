"""Lets the threads of a subgroup see each other's values."""

import numpy as np

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.stepping.frames import Frame, Unit
from dispatchlens_hal.stepping.values import Array, Data, garbage, some_origins, where, widened


class Subgroups:
    """The instances of a frame, in groups of `size` neighbouring threads. By default those are the subgroups."""

    def __init__(self, frame: Frame, op: Op, size: int | None = None) -> None:
        size = size or frame.run.subgroup_size
        if size is None:
            raise MalformedError("nothing states the size of a subgroup")
        instances = frame.instances
        if instances.unit is not Unit.THREAD:
            raise MalformedError("it works across threads, but its kernel is not distributed among them here")
        self.size = size
        self.lanes = instances.thread % size
        self._frame = frame
        self._op = op
        self._is_complete = frame.count % size == 0 and bool((self.lanes.reshape(-1, size) == np.arange(size)).all())
        if self._is_complete:
            self._groups = np.arange(frame.count) // size
        else:
            keys = instances.teams * (int(instances.thread.max()) + 1) + instances.thread // size
            self._groups = np.unique(keys, return_inverse=True)[1]
        self._count = int(self._groups.max()) + 1
        self.is_active = np.zeros((size, self._count), np.bool_)
        """Which lanes of each group are running."""
        self.is_active[self.lanes, self._groups] = True

    def by_lane(self, data: Data) -> Data:
        """Returns data whose last two axes are the lanes and the groups. It is undefined for lanes that do not run."""
        count = self._frame.count

        def spread(array: Array) -> Array:
            if self._is_complete:
                return widened(array, count).reshape((*array.shape[:-1], -1, self.size)).swapaxes(-1, -2)
            lanes = np.zeros((*array.shape[:-1], self.size, self._count), array.dtype)
            lanes[..., self.lanes, self._groups] = array
            return lanes

        result = data.moved(spread)
        if self._is_complete:
            return result
        origin = self._frame.run.origin(self._op, "a value from a lane that is not running")
        missing = Data(garbage([1], data.element), data.element, some_origins(np.array([origin], np.int32)))
        return where(self.is_active, result, missing)

    def by_thread(self, data: Data, lanes: Array | None = None) -> Data:
        """Undoes `by_lane`. Each thread gets the value of its own lane, or of the one that it names."""
        chosen = self.lanes if lanes is None else lanes
        return data.moved(lambda array: array[..., chosen, self._groups])

    def exchanged(self, data: Data, lanes: Array) -> Data:
        """Returns the value that each thread reads from the lane that it names."""
        return self.by_thread(self.by_lane(data), lanes)

    def has_active(self, lanes: Array) -> Array:
        """Returns whether the lane that each thread names is running."""
        is_active: Array = self.is_active[lanes, self._groups]
        return is_active

    def first_active_lanes(self) -> Array:
        lanes: Array = self.is_active.argmax(axis=0)[self._groups]
        return lanes
