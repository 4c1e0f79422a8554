"""Compiles the kernel IR to machine code. `docs/kernel-compiler.md` follows one kernel through every stage."""
