"""From the kernel IR to machine code: passes, schedules, and the LLVM emitter."""
