"""The words through which instrumented code and the host talk. Every launch has its own."""

RING, RING_SIZE, SITE = range(3)
# Per binding: loads, bytes loaded, stores, bytes stored.
TRAFFIC, TRAFFIC_WORDS, BINDING_LIMIT = 4, 4, 64
# Per watched value: the count, then as doubles the least, greatest and sum, the count of NaNs, and samples.
WATCHES, WATCH_WORDS, WATCH_LIMIT, SAMPLES = TRAFFIC + TRAFFIC_WORDS * BINDING_LIMIT, 16, 4, 6
# Per op in `Kernel.origins`: a bit for each fault, and the index and extent of the first access out of bounds.
FAULTS, FAULT_WORDS = WATCHES + WATCH_WORDS * WATCH_LIMIT, 3
OUT_OF_BOUNDS, DIVISION_BY_ZERO, MADE_NAN, MADE_INF = 1, 2, 4, 8
