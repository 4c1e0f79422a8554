"""Machine code that loads without numba, and the folder that keeps it."""
