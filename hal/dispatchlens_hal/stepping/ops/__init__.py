"""The step of each op, with a file for each dialect. Importing this package registers them."""

from dispatchlens_hal.stepping.ops import (  # noqa: F401
    affine,
    amdgpu,
    arith,
    cpu_instructions,
    func,
    gpu,
    hal,
    iree_codegen,
    linalg,
    memref,
    microkernels,
    nvgpu,
    scf,
    scf_forall,
    tensor,
    vector,
    vector_memory,
    vector_reductions,
)
