"""Writes scheduled kernels as LLVM IR."""
