"""Exports, and the kernels behind them."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.attributes import body_of
from dispatchlens_grammar.values.patterns import MalformedError, split_list, symbol_text, unquote

if TYPE_CHECKING:
    from dispatchlens_analyses.kernels.footprints import Footprint
    from dispatchlens_analyses.kernels.ir import Kernel

EXECUTABLES = ("stream.executable", "flow.executable", "hal.executable", "hal.executable.source")
EXPORTS = ("stream.executable.export", "flow.executable.export", "hal.executable.export")
VARIANT = "hal.executable.variant"
EARLIER_PHASE = "dump the stream or executable-sources phase instead (iree-compile --compile-to=stream)"


@dataclass(eq=False)
class Export:
    """`op` is None where only a binary is left. An inline dispatch region is its own export and executable."""

    executable: Op
    op: Op | None
    name: str

    @property
    def variant(self) -> Op | None:
        return self.op.parent if self.op and self.op.parent and self.op.parent.name == VARIANT else None

    @property
    def path(self) -> list[str]:
        return [*(op.symbol for op in (self.executable, self.variant) if op and op.symbol), self.name]

    @property
    def reference(self) -> str:
        return symbol_text(*self.path)

    @functools.cached_property
    def function(self) -> Op | None:
        if self.op is None or self.op is self.executable:
            return self.op
        view = self.op.view_or_none
        name = view and (view.attribute("function_ref") or view.optional("sym_name"))
        for module in (op for op in (self.variant or self.executable).body if op.name == "builtin.module"):
            found = module.anchor.chunk.symbols(module).get(unquote(name[1:]) if name else self.name)
            if found and found.regions:
                return found
        return None

    @property
    def workgroup_size(self) -> list[int]:
        view = self.op and self.op.view_or_none
        return view.integers("workgroup_size") if view else []

    @property
    def kernel(self) -> Kernel:
        lowered = self._lowered
        if isinstance(lowered, ProgramError):
            raise lowered
        return lowered

    @functools.cached_property
    def footprints(self) -> list[Footprint]:
        from dispatchlens_analyses.kernels.footprints import footprints

        try:
            return footprints(self.kernel)
        except MalformedError as error:
            raise ProgramError(f"{self.reference} is not understood: {error}", self.function) from None

    @functools.cached_property
    def _lowered(self) -> Kernel | ProgramError:
        from dispatchlens_analyses.kernels.lowering import lower_kernel

        if self.op is None or (self.function and self.function.name.startswith(("llvm.", "spirv."))):
            form = "a binary" if self.op is None else "lowered to LLVM or SPIR-V"
            return ProgramError(f"{self.reference} is already {form}; {EARLIER_PHASE}", self.op or self.executable)
        if self.function is None:
            return ProgramError(f"{self.reference} has no body in this file", self.op)
        try:
            return lower_kernel(self.function, self.workgroup_size)
        except ProgramError as error:
            return error


def exports_of(executable: Op) -> list[Export]:
    known: dict[Op, list[Export]] = executable.anchor.cache.setdefault("exports", {})
    if executable not in known:
        if executable.name not in EXECUTABLES:
            known[executable] = [Export(executable, executable, "inline")]
        else:
            inside = (op for holder in executable.body for op in (holder.body if holder.name == VARIANT else [holder]))
            known[executable] = [Export(executable, op, op.symbol) for op in inside if op.name in EXPORTS and op.symbol]
    return known[executable]


def target_names(variant: Op) -> list[str]:
    """What a glob can choose a variant by: its symbol, backend and format."""
    view = variant.view_or_none
    target = view and (view.attribute("target") or view.attribute("filter"))
    stated = [] if not target else split_list(body_of(target))[:2] if "<" in target else [target]
    return [variant.symbol or "", *(unquote(item) for item in stated if item.startswith('"'))]
