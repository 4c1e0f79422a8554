"""Has numba turn plain Python functions into LLVM IR, and says what that IR depends on."""

import functools
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from dispatchlens_native.cache import digest
from dispatchlens_native.versions import installed_version

Signature = Callable[[Any], Any]
"""Takes the module `numba.types`, and gives the signature of the compiled function."""
Intrinsics = Callable[[], dict[str, Any]]
"""Gives numba intrinsics, by the name of the Python function that each stands in for."""

# With these, the code needs neither Python's exceptions nor numba's runtime, so it loads without numba.
_NUMBA_OPTIONS = {"error_model": "numpy", "_nrt": False}
_NAME_DIGITS = 16


class NumbaSource:
    """The function `name` and its helpers. All the modules share one namespace once they are compiled."""

    def __init__(self, name: str, modules: Iterable[ModuleType], signature: Signature, intrinsics: Intrinsics) -> None:
        self._name = name
        self._modules = list(modules)
        self._signature = signature
        self._intrinsics = intrinsics

    def version(self) -> str:
        """Returns a digest of all that decides the LLVM IR, without importing numba."""
        return digest(self._meaning, sys.version, installed_version("numba"), installed_version("numpy"))

    @property
    def prebuilt_path(self) -> Path:
        """Where the package has the LLVM IR of exactly these sources, if that was made when it was built."""
        return Path(__file__).with_name(f"{self._name}-{self._meaning[:_NAME_DIGITS]}.ll")

    @functools.cached_property
    def _meaning(self) -> str:
        sources = [Path(file).read_bytes() for file in self._source_files()]
        # numba compiles the values of globals in, and they may come from a module that is not listed.
        constants = [f"{name} = {value!r}" for name, value in self._globals().items() if _is_constant(value)]
        settings = sorted(f"{name}={value}" for name, value in os.environ.items() if name.startswith("NUMBA_"))
        return digest(self._name, *sources, *constants, *settings)

    def to_llvm(self) -> str:
        """Returns a module of LLVM IR in which the function has its own name and the C calling convention."""
        import numba

        # Copies of the functions look each other up in this namespace, so the originals can still be interpreted.
        namespace = self._globals()
        copies = {
            name: FunctionType(value.__code__, namespace, name)
            for name, value in namespace.items()
            if isinstance(value, FunctionType)
        }
        for name, function in copies.items():
            namespace[name] = numba.njit(function, **_NUMBA_OPTIONS)
        namespace.update(self._intrinsics())
        compiled = numba.cfunc(self._signature(numba.types), **_NUMBA_OPTIONS)(copies[self._name])
        return str(compiled.inspect_llvm().replace(compiled.native_name, self._name))

    def _globals(self) -> dict[str, Any]:
        namespace: dict[str, Any] = {}
        for module in self._modules:
            namespace.update((name, value) for name, value in vars(module).items() if not name.startswith("__"))
        return namespace

    def _source_files(self) -> list[str]:
        """Returns this file, and those of the modules, what they import, the signature and the intrinsics."""
        sources = (*self._modules, *self._globals().values(), self._signature, self._intrinsics)
        files = [__file__, *filter(None, map(_defining_file, sources))]
        # The frozen modules of Python have no file, and its version stands for them.
        return [file for file in dict.fromkeys(files) if os.path.isfile(file)]


def _defining_file(value: object) -> str | None:
    """Returns the file of a function, a class or a module, and None for any other value."""
    if isinstance(value, FunctionType):
        return value.__code__.co_filename
    if isinstance(value, type):
        value = sys.modules.get(value.__module__)
    return vars(value).get("__file__") if isinstance(value, ModuleType) else None


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(_is_constant(item) for item in value)
    return isinstance(value, int | float | str | bytes)
