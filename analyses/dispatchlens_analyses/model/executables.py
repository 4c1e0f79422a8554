"""Executables, their exports, and the kernels behind them."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model import codegen
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.tree import Op, Region
from dispatchlens_grammar.values.attributes import body_of
from dispatchlens_grammar.values.patterns import split_list, symbol_text, unquote

# The kernels package is imported when a kernel is first asked for. It takes a while, and many commands need none.
if TYPE_CHECKING:
    from dispatchlens_analyses.kernels.footprints import Footprint
    from dispatchlens_analyses.kernels.ir import Kernel

EXECUTABLES = ("stream.executable", "flow.executable", "hal.executable", "hal.executable.source")
EXPORTS = ("stream.executable.export", "flow.executable.export", "hal.executable.export")
VARIANT = "hal.executable.variant"
_KERNEL_OPS = ("hal.interface.binding.subspan", "stream.binding.subspan", "iree_tensor_ext.dispatch.tensor.store")
_TARGET_FORMAT = re.compile(r'#hal\.executable\.target<\s*"[^"]*",\s*"([^"]*)"')
_ONLY_SIMULATED = "at this stage of code generation it can be run and sanitized, but has no cost or time"
EARLIER_PHASE = "dump the stream or executable-sources phase instead (iree-compile --compile-to=stream)"


@dataclass(eq=False)
class Export:
    """An entry point of an executable.

    A kernel's function that stands alone is its own export and executable, and so is a `flow.dispatch.workgroups`.
    """

    executable: Op
    op: Op | None  # None where only a binary is left.
    name: str
    dumped_parts: Sequence[Op] = ()
    """The function and what stands beside it, if later dumps of a pass log replace those in the executable."""

    @property
    def is_inline(self) -> bool:
        return self.op is self.executable

    @property
    def variant(self) -> Op | None:
        """Returns the `hal.executable.variant` that holds the export, if one does."""
        parent = None if self.op is None else self.op.parent
        if parent is None or parent.name != VARIANT:
            return None
        return parent

    @property
    def path(self) -> list[str]:
        """Returns the names of the executable, the variant if there is one, and the export."""
        holders = [op for op in dict.fromkeys((self.executable, self.variant)) if op not in (None, self.op)]
        return [*(holder.symbol for holder in holders if holder and holder.symbol), self.name]

    @property
    def reference(self) -> str:
        """Returns the text by which a site refers to the export, such as `@executable::@export`."""
        return symbol_text(*self.path)

    @functools.cached_property
    def function(self) -> Op | None:
        """Returns the op whose region is the kernel, or None if the file does not hold it."""
        if self.dumped_parts:
            return self.dumped_parts[0]
        if self.op is None or self.is_inline:
            return self.op
        name = self._function_name(self.op)
        holder = self.variant or self.executable
        for module in holder.body:
            if module.name != "builtin.module":
                continue
            function = module.anchor.chunk.symbols(module).get(name)
            if function is not None and function.regions:
                return function
        return None

    def symbol_beside(self, name: str) -> Op | None:
        """Returns a function or a global of the kernel's own module."""
        return next((op for op in self._neighbours if op.symbol == name and op.name != codegen.DISPATCH_CONFIG), None)

    @functools.cached_property
    def config(self) -> Op | None:
        """Returns the op that holds the workgroup count and size during code generation."""
        configs = (op for op in self._neighbours if op.name == codegen.DISPATCH_CONFIG)
        return next(
            (op for op in configs if self.function and codegen.configured_function(op) == self.function.symbol), None
        )

    @functools.cached_property
    def is_stepped(self) -> bool:
        """Returns whether code generation has gone so far that the kernel is simulated op by op, and not compiled."""
        if self.function is None or is_target_code(self.function):
            return False
        if codegen.is_distributed_or_vectorized(self.function):
            return True
        return self._is_in_code_generation and isinstance(self._kernel_or_error, ProgramError)

    @property
    def lacks_count(self) -> bool:
        """Returns whether code generation has made the kernel depend on a workgroup count that the text lacks."""
        region, function = self.count_region, self.function
        if function is None or region is None or not codegen.is_count_open(region) or not self._is_in_code_generation:
            return False
        return function.holds_any((codegen.COUNT_HINT, "hal.interface.workgroup.id", "gpu.block_id"))

    @property
    def thread_counts(self) -> list[int]:
        """Returns the size of a workgroup from wherever code generation has it, or an empty list."""
        return next(filter(None, map(codegen.stated_workgroup_size, self._describing_ops)), [])

    @property
    def subgroup_size(self) -> int | None:
        return next(filter(None, map(codegen.stated_subgroup_size, self._describing_ops)), None)

    @property
    def _describing_ops(self) -> list[Op]:
        return [op for op in (self.function, self.config, self.op) if op]

    @property
    def _neighbours(self) -> Sequence[Op]:
        module = self.function.parent if self.function and self.function.name == "func.func" else None
        return self.dumped_parts or (module.children() if module else ())

    @property
    def _is_in_code_generation(self) -> bool:
        return self.config is not None or (self.function is not None and codegen.has_translation_info(self.function))

    @property
    def count_region(self) -> Region | None:
        """Returns the region that computes the workgroup count from the workload, if there is one."""
        if self.op is None:
            return None
        if self.config and self.config.regions and not codegen.is_count_open(self.config.regions[0]):
            return self.config.regions[0]
        regions = self.op.regions[1:] if self.is_inline else self.op.regions
        return regions[0] if regions else None

    @property
    def workgroup_size(self) -> list[int]:
        """Returns the workgroup size that the export states, or an empty list. Raises `ProgramError` for a bad one."""
        if self.op is None or self.op.view_or_none is None:
            return []
        try:
            sizes = self.op.view.integers("workgroup_size")
        except MalformedError as error:
            raise ProgramError(f"the workgroup size of {self.reference} is not understood: {error}", self.op) from None
        if any(size <= 0 for size in sizes):
            raise ProgramError(f"the workgroup size of {self.reference} is not positive", self.op)
        return sizes

    @property
    def kernel(self) -> Kernel:
        """Returns the kernel IR. Raises `ProgramError` if it cannot be made, which is tried only once."""
        if isinstance(self._kernel_or_error, ProgramError):
            raise self._kernel_or_error
        return self._kernel_or_error

    @functools.cached_property
    def footprints(self) -> list[Footprint]:
        """Returns the bytes of its bindings that the kernel touches. Raises `ProgramError` as `kernel` does."""
        from dispatchlens_analyses.kernels.footprints import footprints

        try:
            return footprints(self.kernel)
        except MalformedError as error:
            raise ProgramError(f"{self.reference} is not understood: {error}", self.function) from None

    @functools.cached_property
    def _kernel_or_error(self) -> Kernel | ProgramError:
        from dispatchlens_analyses.kernels.lowering import lower_kernel

        if self.op is None:
            return ProgramError(f"{self.reference} is already a binary; {EARLIER_PHASE}", self.executable)
        if self.function is None:
            return ProgramError(f"{self.reference} has no body in this file", self.op)
        if is_target_code(self.function):
            return ProgramError(f"{self.reference} is already lowered to LLVM or SPIR-V; {EARLIER_PHASE}", self.op)
        try:
            return lower_kernel(self.function, self.workgroup_size)
        except ProgramError as error:
            if codegen.is_distributed_or_vectorized(self.function):
                return ProgramError(f"{error.message}; {_ONLY_SIMULATED}", error.op)
            return error

    def _function_name(self, export_op: Op) -> str:
        """Returns the name of the kernel's function. It differs from the export's in `@function as("export")`."""
        view = export_op.view_or_none
        if view is None:
            return self.name
        reference = view.attribute("function_ref") or view.optional("sym_name")
        return unquote(reference[1:]) if reference else self.name


def is_executable(op: Op) -> bool:
    """Returns whether a member of a module is an executable, or a variant or a kernel that was cut out of one."""
    if op.name == "func.func":
        has_bindings = op.holds_any(_KERNEL_OPS)
        return has_bindings and not op.holds_any(("flow.dispatch.workgroups",))
    return op.name in EXECUTABLES or op.name == VARIANT


def is_target_code(function: Op) -> bool:
    """Returns whether a kernel's function is already in the dialect of its target, which we do not read."""
    return function.name.startswith(("llvm.", "spirv."))


def exports_of(executable: Op) -> list[Export]:
    """Returns the exports of all the variants of an executable, or the one export of an inline dispatch region."""
    return own_cache(executable, "exports", lambda: list(_find_exports(executable)))


def exports_named(executable: Op, name: str) -> list[Export]:
    """Returns the exports of that name, of which each variant may have one."""

    def by_name() -> dict[str, list[Export]]:
        exports: dict[str, list[Export]] = {}
        for export in exports_of(executable):
            exports.setdefault(export.name, []).append(export)
        return exports

    return own_cache(executable, "exports by name", by_name).get(name, [])


def target_names(variant: Op) -> list[str]:
    """Returns what a glob can choose a variant by: its symbol, and the backend and format of its target."""
    names = [variant.symbol or ""]
    view = variant.view_or_none
    if view is None:
        return names
    # A target is `#hal.executable.target<"backend", "format", {...}>`. The first releases have a string, the filter.
    target = view.attribute("target") or view.attribute("filter") or ""
    items = split_list(body_of(target))[:2] if "<" in target else [target]
    return names + [unquote(item) for item in items if item.startswith('"')]


def formats_stated_by(op: Op) -> list[str]:
    """Returns the executable format of a binary, or those of the targets that any other op names."""
    if op.name == "hal.executable.binary":
        return [op.view.word("format") or ""] if op.view_or_none else []
    return _TARGET_FORMAT.findall(op.anchor.chunk.expand(op.own_text()))


def _find_exports(executable: Op) -> Iterator[Export]:
    if executable.name not in (*EXECUTABLES, VARIANT):
        yield Export(executable, executable, executable.symbol or "inline")
        return
    for child in executable.body:
        candidates = child.body if child.name == VARIANT else [child]
        for op in candidates:
            if op.name in EXPORTS and op.symbol:
                yield Export(executable, op, op.symbol)


def enclosing_executable(op: Op) -> Op | None:
    return next((ancestor for ancestor in op.ancestors() if ancestor.name in EXECUTABLES), None)
