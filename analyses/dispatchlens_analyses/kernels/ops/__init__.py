"""What each op in a kernel means. Importing a module registers its ops."""

from dispatchlens_analyses.kernels.ops import (
    attention,
    complex_numbers,
    control,
    index_maps,
    linalg,
    linalg_ext,
    memory,
    named_linalg,
    scalar,
    tensor,
)

__all__ = [
    "attention",
    "complex_numbers",
    "control",
    "index_maps",
    "linalg",
    "linalg_ext",
    "memory",
    "named_linalg",
    "scalar",
    "tensor",
]
