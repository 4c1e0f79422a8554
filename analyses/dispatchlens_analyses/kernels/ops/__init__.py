"""What each op in a kernel means. Importing this package registers the lowerings of all of them."""

from dispatchlens_analyses.kernels.ops import (  # noqa: F401
    affine,
    attention,
    complex_numbers,
    constants,
    contractions,
    control,
    fft,
    index_maps,
    instruments,
    linalg,
    linalg_ext,
    memory,
    named_linalg,
    reshapes,
    retired,
    scalar,
    softmax,
    sorting,
    tensor,
    winograd,
)
