"""The graph above the kernels: fuses and lays out the commands of a segment, across IREE's dispatches."""
