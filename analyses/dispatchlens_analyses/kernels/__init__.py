"""Kernels as a small loop IR, which costs are read from and the HAL compiles.

`lowering.lower_kernel` turns the function of an export into the IR that `ir` defines. What each MLIR op means is one
function in `ops/`, which reads its operands through `operands` and builds its result through `builder`.
"""
