"""The results of `stats` and `lower`, and the counts of IREE's own statistics."""
