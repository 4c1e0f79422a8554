"""TRANSITIONAL: one `KernelLibrary` for the whole process, for the callers that do not own one yet."""

from dispatchlens_hal.compiler.library import PLAIN, CompiledKernel, KernelLibrary, kernel_for

__all__ = ["PLAIN", "CompiledKernel", "compile_ahead", "compile_kernel", "kernel_for", "unload_kernels"]

_library = KernelLibrary()
_loaded = _library._loaded
unload_kernels = _loaded.clear
compile_kernel = _library.compile
compile_ahead = _library.compile_ahead
