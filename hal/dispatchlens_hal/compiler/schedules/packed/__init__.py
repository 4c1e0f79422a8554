"""The schedule for products whose B stays narrow: matmuls and convolutions of bytes, quantised weights, and few rows.

All of B is packed first, into *panels* of a few vectors of columns, with as few bits as it came in. For a weight that
happens once, when it is loaded. Then all of A is packed, if it must be. Last, each register tile runs down a panel.

A *coding* says what the panels hold and what one step of the sum does with them. A tile of few rows unpacks B in
registers as it streams past, at the speed of memory. For many rows, a block of the panel is unpacked into L1 first.

`in_place.py` uses the same codings without the panels, for a few rows times a B that is no weight.
"""
