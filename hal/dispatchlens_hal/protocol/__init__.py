"""The typed values that go to the worker and come back. These modules import neither numpy nor LLVM."""
