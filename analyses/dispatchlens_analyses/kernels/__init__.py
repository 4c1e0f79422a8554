"""Kernels as a small loop IR, which costs are read from and the HAL compiles."""
