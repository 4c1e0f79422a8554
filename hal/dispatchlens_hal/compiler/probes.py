"""The layout of the probe area: the 64-bit words through which instrumented code and the host talk.

Every launch has an area of its own. It holds a header, traffic counters, summaries of watched values, blames
and faults.
"""

# The header, which the host fills in.
RING = 0  # The address of the ring buffer that records go to.
RING_SIZE = 1
SITE = 2  # The number by which records name the dispatch site.

# For each binding: the count of loads, the bytes loaded, the count of stores, and the bytes stored.
TRAFFIC = 4
TRAFFIC_WORDS = 4
BINDING_LIMIT = 64
TRAFFIC_LOADS = 0
TRAFFIC_STORES = 2

# For each watched value: its count as an integer, and then doubles.
WATCHES = TRAFFIC + TRAFFIC_WORDS * BINDING_LIMIT
WATCH_WORDS = 16
WATCH_LIMIT = 32
WATCH_COUNT = 0
# The least value, the greatest, the sum, the count of NaNs, the sum of magnitudes, and the count of zeros.
WATCH_FIGURES = (1, 2, 3, 4, 5, 6)
WATCH_SAMPLES = 7  # The first `SAMPLES` values start here.
SAMPLES = 6

# The blame for a NaN, and the blame for an Inf. `non_finite.py` says how to read one.
BLAMES = WATCHES + WATCH_WORDS * WATCH_LIMIT
BLAME_WORDS = 2

# For each op in `Kernel.origins`: a bit for each fault, then the index and extent of the first access out of bounds.
FAULTS = BLAMES + BLAME_WORDS
FAULT_WORDS = 3
OUT_OF_BOUNDS = 1
DIVISION_BY_ZERO = 2
MET_NAN = 4  # These two are set for the first op, and stand for the whole kernel.
MET_INF = 8
