"""Sets of bytes, and which bytes are taken when. The cost of a question does not grow with what was added."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator


class ByteSet:
    """Byte offsets, kept as sorted runs that neither overlap nor touch."""

    __slots__ = ("_ends", "_starts")

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []

    def add(self, start: int, end: int) -> None:
        touched = slice(bisect_left(self._ends, start), bisect_right(self._starts, end))
        if touched.start < touched.stop:
            start, end = min(start, self._starts[touched.start]), max(end, self._ends[touched.stop - 1])
        self._starts[touched] = [start]
        self._ends[touched] = [end]

    def first_gap(self, start: int, size: int) -> int:
        """Returns the lowest offset from `start` on at which `size` bytes are outside the set."""
        run = bisect_right(self._ends, start)
        while run < len(self._starts) and self._starts[run] < start + size:
            start = self._ends[run]
            run += 1
        return start

    def meets(self, start: int, end: int) -> bool:
        return self.first_gap(start, end - start) != start


class Occupancy:
    """The bytes of a slab that are taken at each of `length` positions in time.

    It is a segment tree: node 1 stands for all positions, and nodes 2n and 2n + 1 for the halves of node n.
    """

    def __init__(self, length: int) -> None:
        self._first_leaf = 1 << length.bit_length()
        self._throughout: defaultdict[int, ByteSet] = defaultdict(ByteSet)  # Taken for all of a node's positions.
        self._starting: defaultdict[int, ByteSet] = defaultdict(ByteSet)  # Taken from one of its positions on.

    def take(self, first: int, last: int, size: int) -> int:
        """Takes `size` bytes from position `first` to `last`, at the lowest offset that is free, and returns that."""
        holding_first = list(self._nodes_holding(first))
        covering = list(self._nodes_covering(first, last))
        # What is in the way is either taken at `first` already, or starts later.
        in_the_way = [self._throughout[node] for node in holding_first if node in self._throughout]
        in_the_way += [self._starting[node] for node in covering if node in self._starting]
        offset, tried = 0, None
        while offset != tried:
            tried = offset
            for taken in in_the_way:
                offset = taken.first_gap(offset, size)
        for node in covering:
            self._throughout[node].add(offset, offset + size)
        for node in holding_first:
            self._starting[node].add(offset, offset + size)
        return offset

    def _nodes_holding(self, position: int) -> Iterator[int]:
        node = self._first_leaf + position
        while node:
            yield node
            node //= 2

    def _nodes_covering(self, first: int, last: int) -> Iterator[int]:
        """Yields the fewest nodes that together stand for the positions from `first` to `last`."""
        low, high = self._first_leaf + first, self._first_leaf + last + 1
        while low < high:
            if low % 2:
                yield low
            if high % 2:
                yield high - 1
            low, high = (low + 1) // 2, high // 2
