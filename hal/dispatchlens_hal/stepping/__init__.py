"""Runs a kernel's MLIR op by op, at any stage of code generation and for any target. `launching.py` is the way in.

An *instance* is one execution of the kernel's code: a workgroup, a thread, or a turn of an `scf.forall`. Many instances
run in lockstep, as the last axis of every array. That axis has the length 1 if a value is the same in all of them.
"""
