"""How a schedule hands back the plain nests that it has built."""

from collections.abc import Callable

from dispatchlens_analyses.kernels.ir import Nest

# Takes a name for a nest's part in the schedule, such as "pack B", and the nest. Returns it simplified and vectorized.
FinishPart = Callable[[str, Nest], Nest]
