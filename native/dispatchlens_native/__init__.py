"""Object code and the disk cache, which the scanner and the kernels both need. Nothing here knows MLIR."""
