"""The host's side of `compiler/probes.py`: sets up the words that instrumented code reports through, and reads them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dispatchlens_analyses.captures import RING_PADDING
from dispatchlens_grammar.tree import Op
from dispatchlens_hal.arrays import Bytes
from dispatchlens_hal.compiler import probes
from dispatchlens_hal.compiler.non_finite import blamed_origin
from dispatchlens_hal.device.storage import Words

# The words of a watched value. All but the count are doubles.
_WATCH_COUNT = 0
_WATCH_LEAST = 1
_WATCH_GREATEST = 2
_WATCH_SUM = 3
_WATCH_NANS = 4
_WATCH_MAGNITUDES = 5
_WATCH_ZEROS = 6


class Traffic(NamedTuple):
    """Counts of accesses, in the order of their words."""

    loads: int
    bytes_loaded: int
    stores: int
    bytes_stored: int


class Watch(NamedTuple):
    """What a kernel saw of a watched value. The range and the sum leave NaN out."""

    values_seen: int
    least: float
    greatest: float
    total: float
    nans: int
    total_magnitude: float
    zeros: int
    samples: list[float]


class Fault(NamedTuple):
    """What went wrong in one op of a kernel."""

    op: Op
    kinds: int
    """The bits of `compiler/probes.py`."""
    bad_index: int
    """The index of the first access out of bounds."""
    extent: int


class ProbeWords:
    """The probes of one site. `origins` are the ops of its kernel that may report faults."""

    def __init__(self, ring: Bytes | None, site: int = 0, origins: Sequence[Op] = ()) -> None:
        self.words: Words = np.zeros(probes.FAULTS + len(origins) * probes.FAULT_WORDS, np.int64)
        self._origins = origins
        self.words[probes.SITE] = site
        if ring is not None:
            self.write_to(ring)
        watches = self.words[probes.WATCHES : probes.BLAMES].view(np.float64).reshape(-1, probes.WATCH_WORDS)
        watches[:, _WATCH_LEAST] = math.inf
        watches[:, _WATCH_GREATEST] = -math.inf

    def write_to(self, ring: Bytes) -> None:
        """Sends the kernel's records to a ring, which includes its padding. The caller keeps the ring alive."""
        self.words[probes.RING] = ring.ctypes.data
        self.words[probes.RING_SIZE] = ring.size - RING_PADDING

    def traffic_by_binding(self) -> list[Traffic]:
        rows = self.words[probes.TRAFFIC : probes.WATCHES].reshape(-1, probes.TRAFFIC_WORDS)
        return [Traffic(*row) for row in rows.tolist()]

    def watch(self, slot: int) -> Watch:
        words = self.words[probes.WATCHES + slot * probes.WATCH_WORDS :][: probes.WATCH_WORDS]
        doubles = words.view(np.float64).tolist()
        count = int(words[_WATCH_COUNT])
        return Watch(
            values_seen=count,
            least=doubles[_WATCH_LEAST],
            greatest=doubles[_WATCH_GREATEST],
            total=doubles[_WATCH_SUM],
            nans=int(doubles[_WATCH_NANS]),
            total_magnitude=doubles[_WATCH_MAGNITUDES],
            zeros=int(doubles[_WATCH_ZEROS]),
            samples=doubles[probes.WATCH_SAMPLES :][: min(count, probes.SAMPLES)],
        )

    def blame(self, slot: int) -> Op | None:
        """Returns the op that made a NaN or an Inf. It is the kernel's function for one that the kernel has read."""
        origin = blamed_origin(int(self.words[probes.BLAMES + slot]))
        return None if origin is None else self._origins[origin]

    def has_met(self, fault: int) -> bool:
        """Returns whether a NaN or an Inf has reached an op that may swallow it."""
        return bool(self.words[probes.FAULTS] & fault)

    def faults(self) -> list[Fault]:
        """Returns the ops that reported a fault, in the order of the text."""
        rows = self.words[probes.FAULTS :].reshape(-1, probes.FAULT_WORDS).tolist()
        faults = [Fault(op, *row) for op, row in zip(self._origins, rows)]
        return sorted((fault for fault in faults if fault.kinds), key=lambda fault: fault.op.start)
