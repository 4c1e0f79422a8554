"""A module as its functions, globals, executables and dispatch sites."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import TypeVar

from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.model.caching import DependencyTracker, Question
from dispatchlens_analyses.model.executables import (
    EXECUTABLES,
    Export,
    exports_named,
    exports_of,
    formats_stated_by,
    is_executable,
    is_target_code,
)
from dispatchlens_analyses.model.functions import (
    FUNCTIONS,
    callees_of,
    enclosing_function,
    function_kind,
    globals_stored_by,
    is_initializer,
    root_symbol,
)
from dispatchlens_analyses.model.phases import phase_of
from dispatchlens_analyses.model.sites import SITES, Site, site_at, sites_in
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.memoizing import Memoizing, memoized
from dispatchlens_grammar.ops.spellings import GAP
from dispatchlens_grammar.origins import name_of
from dispatchlens_grammar.tree import Chunk, Op
from dispatchlens_grammar.values.patterns import symbol_path, symbol_text

_COMPANION_SUFFIXES = ("$async", "_transients_size", "$async_transients_size")
_FUNCTIONS_LISTED = 12  # In the message that asks which function is meant.
_Result = TypeVar("_Result")

SizeNames = Mapping[tuple[str, int, int], str]
"""The names of dynamic sizes, by the function, the position of its input, and the axis."""


class Program(Memoizing):
    """One version of a module, which lives until the next edit. Get one with `program_of`."""

    def __init__(self, chunk: Chunk, replacements: Mapping[Export, Export] | None = None) -> None:
        self.chunk = chunk
        self.replacements = replacements or {}
        """The exports that run in place of the module's own, when a dump of a pass log is put back into it."""
        self._dependencies = DependencyTracker(self._answer)
        # Whoever compiled the module from an input program replaces these two with what that program says.
        self.node_of: Callable[[Op], str | None] = name_of
        self.size_names: SizeNames = {}

    @functools.cached_property
    def declarations(self) -> list[Op]:
        """Returns the members of the module, with those of nested modules in their place."""
        return list(_flattened(self.chunk.members))

    @functools.cached_property
    def functions(self) -> list[Op]:
        """Returns the functions and the initializers of host code."""
        return [op for op in self.declarations if op.name in FUNCTIONS and not is_executable(op)]

    @functools.cached_property
    def executables(self) -> list[Op]:
        return list(filter(is_executable, self.declarations))

    @functools.cached_property
    def has_gaps(self) -> bool:
        """Returns whether dots stand anywhere for text that was left out."""
        return any(op.holds_any((GAP,)) for op in self.chunk.members)

    @property
    def globals(self) -> list[Op]:
        return [op for op in self.declarations if op.name == "util.global"]

    @functools.cached_property
    def initializers(self) -> list[Op]:
        return [function for function in self.functions if is_initializer(function)]

    @functools.cached_property
    def entry_points(self) -> list[Op]:
        """Returns the public functions that have a body."""
        return [function for function in self.functions if function_kind(function) == "public" and function.regions]

    @functools.cached_property
    def own_entry_points(self) -> list[Op]:
        """Returns the entry points without the companions that IREE adds to a function, such as `f$async`."""
        companions = {f"{function.symbol}{suffix}" for function in self.entry_points for suffix in _COMPANION_SUFFIXES}
        return [function for function in self.entry_points if function.symbol not in companions]

    @functools.cached_property
    def sites(self) -> list[Site]:
        """Returns all dispatch sites, in the order of the text."""
        return [site for function in self.functions for site in sites_in(function).values()]

    @functools.cached_property
    def sites_by_executable(self) -> dict[Op, list[Site]]:
        by_executable: dict[Op, list[Site]] = {}
        for site in self.sites:
            for executable in dict.fromkeys(export.executable for export in self.exports_at(site)):
                by_executable.setdefault(executable, []).append(site)
        return by_executable

    @functools.cached_property
    def phase(self) -> str:
        """Returns how far IREE has compiled the module, such as `flow` or `stream`."""
        return phase_of(self.sites, self.executables, self.functions)

    def entry_point(self, name: str | None) -> Op:
        """Returns the function of that name: by default the only public one, or else `main`.

        Raises `InputError` if there is no such function.
        """
        by_name = {function.symbol: function for function in self.functions if function.regions and function.symbol}
        candidates = self.own_entry_points or list(by_name.values())
        if name is None and len(candidates) == 1:
            return candidates[0]
        wanted = (name or "main").removeprefix("@")
        if wanted in by_name:
            return by_name[wanted]
        if not candidates:
            raise InputError("the module has no function to call")
        choices = f"the module has {_listing(candidates)}"
        if name:
            raise InputError(f"there is no function {symbol_text(wanted)}; {choices}")
        raise InputError(choices, remedy=Remedy(Setting.FUNCTION))

    def wrapper_of(self, function: Op) -> Op:
        """Returns `f` for the `f$async` that it calls and waits for, and any other function as it is."""
        name = function.symbol or ""
        wrapper = self.chunk.symbols().get(name.removesuffix("$async")) if name.endswith("$async") else None
        if wrapper is None or wrapper not in self.entry_points or sites_in(wrapper):
            return function
        return wrapper if function in self.reachable(wrapper) else function

    def lookup(self, reference: str, user: Op) -> Op | None:
        """Returns the op that the first part of a reference names, as seen from the op that uses it."""
        name = root_symbol(reference)
        if name is None:
            return None
        nested_module = self._nested_module_around(user)
        if nested_module is not None and name in self.chunk.symbols(nested_module):
            return self.chunk.symbols(nested_module)[name]
        definition = self.chunk.symbols().get(name)
        self._dependencies.note(("symbol", name), definition)
        return definition

    def exports_at(self, site: Site) -> list[Export]:
        """Returns the exports that a site may run, as far as the file holds them."""
        if site.op.name == "flow.dispatch.workgroups":
            return exports_of(site.op)
        exports = []
        for reference in site.references:
            executable = self.lookup(reference, site.op)
            if executable is not None and executable.name in EXECUTABLES:
                exports += _referenced_exports(executable, symbol_path(reference))
        self._dependencies.note(("replacements", None), self.replacements)
        return [self.replacements.get(export, export) for export in exports]

    def export_at(self, site: Site) -> Export | None:
        """Returns the export that stands for a site: the first that has a body, or else the first."""
        exports = self.exports_at(site)
        for export in exports:
            if export.function is not None:
                return export
        return exports[0] if exports else None

    def site_of(self, op: Op) -> Site | None:
        """Returns the site that an op is, or None for any other op."""
        function = enclosing_function(op) if op.name in SITES else None
        return site_at(op, function) if function else None

    def reachable(self, function: Op) -> list[Op]:
        """Returns the function and all that it calls, directly or not."""
        reached = {function: None}  # A set that keeps its order.
        pending = [function]
        while pending:
            caller = pending.pop()
            for reference in callees_of(caller):
                callee = self.lookup(reference, caller)
                if callee is not None and callee not in reached:
                    reached[callee] = None
                    pending.append(callee)
        return list(reached)

    def roots_reaching(self, function: Op) -> list[Op]:
        """Returns the entry points and initializers that lead to a function, or the function itself if none does."""
        if is_initializer(function):
            return [function]
        return self._roots_by_function.get(function, [function])

    def is_root(self, function: Op) -> bool:
        """Returns whether calls start at a function, as opposed to reaching it through another one."""
        return self.roots_reaching(function)[0] is function

    def initializers_of(self, variable: Op) -> tuple[Op, ...]:
        """Returns the initializers that may store to a global, in the order in which they run."""
        initializers = self._initializers_by_global.get(variable.symbol, ())
        self._dependencies.note(("initializers", variable.symbol), initializers)
        return initializers

    def executable_formats(self) -> frozenset[str]:
        """Returns the formats, such as `embedded-elf-x86_64`, that the module is compiled for."""
        self._dependencies.note(("formats", None), self._executable_formats)
        return self._executable_formats

    def remember(self, owner: Op, key: Hashable, compute: Callable[[], _Result]) -> _Result:
        """Returns `compute()`, and keeps it across edits that change neither the owner nor what it looked up.

        The computation must reach the rest of the module only through `lookup`, `initializers_of` and
        `executable_formats`.
        """
        return self._dependencies.remember(owner, key, compute)

    def _answer(self, question: Question) -> object:
        """Returns what this version of the module says to a question that a remembered computation asked."""
        kind, name = question
        if kind == "replacements":
            return self.replacements
        if kind == "formats":
            return self._executable_formats
        if kind == "initializers":
            return self._initializers_by_global.get(name, ())
        return self.chunk.symbols().get(name or "")

    def _nested_module_around(self, op: Op) -> Op | None:
        for ancestor in op.ancestors():
            if ancestor.name == "builtin.module" and ancestor is not self.chunk.module:
                return ancestor
        return None

    @functools.cached_property
    def _executable_formats(self) -> frozenset[str]:
        members = (member for executable in self.executables for member in executable.body)
        holders = filter(None, (self.chunk.module, *self.globals, *members))
        return frozenset(stated for holder in holders for stated in formats_stated_by(holder))

    @functools.cached_property
    def _initializers_by_global(self) -> dict[str | None, tuple[Op, ...]]:
        # A computation that asks about one global must not come to depend on all that any initializer calls.
        return self._dependencies.untracked(self._find_initializers_by_global)

    def _find_initializers_by_global(self) -> dict[str | None, tuple[Op, ...]]:
        by_global: dict[str | None, tuple[Op, ...]] = {}
        for initializer in self.initializers:
            for function in self.reachable(initializer):
                for name in globals_stored_by(function):
                    by_global[name] = (*by_global.get(name, ()), initializer)
        return by_global

    @functools.cached_property
    def _roots_by_function(self) -> dict[Op, list[Op]]:
        roots: dict[Op, list[Op]] = {}
        for root in self.entry_points + self.initializers:
            for function in self.reachable(root):
                roots.setdefault(function, []).append(root)
        # An entry point that another one calls, such as `main$async`, comes after its caller.
        return {function: sorted(reaching, key=lambda root: len(roots[root])) for function, reaching in roots.items()}


@memoized
def program_of(chunk: Chunk) -> Program:
    """Returns the program of a chunk, which is the same object until the chunk is edited."""
    return Program(chunk)


def default_chunk(document: Document) -> int:
    """Returns the number, from 0, of the last chunk that is as useful as any, which has both sites and kernels."""
    if len(document.chunks) == 1:
        return 0
    last_first = list(enumerate(map(program_of, document.chunks)))[::-1]
    tests = (_can_be_compiled, _has_sites_with_kernels, attrgetter("sites"), _has_kernels, attrgetter("chunk.members"))
    for is_useful in tests:
        for number, program in last_first:
            if is_useful(program):
                return number
    return 0


def _can_be_compiled(program: Program) -> bool:
    """Returns whether all sites have kernels that have a cost and a time, as those that are only simulated do not."""
    exports = map(program.export_at, program.sites)
    return _has_sites_with_kernels(program) and not any(export and export.is_stepped for export in exports)


def _has_sites_with_kernels(program: Program) -> bool:
    return bool(program.sites) and all(_has_source(program.export_at(site)) for site in program.sites)


def _has_kernels(program: Program) -> bool:
    return any(_has_source(export) for executable in program.executables for export in exports_of(executable))


def _has_source(export: Export | None) -> bool:
    return export is not None and export.function is not None and not is_target_code(export.function)


def _flattened(ops: Sequence[Op]) -> Iterator[Op]:
    for op in ops:
        if op.name == "builtin.module":
            yield from _flattened(op.body)
        else:
            yield op


def _listing(functions: Sequence[Op]) -> str:
    names = [symbol_text(function.symbol or "") for function in functions[:_FUNCTIONS_LISTED]]
    if len(functions) > _FUNCTIONS_LISTED:
        names.append("...")
    return ", ".join(names)


def _referenced_exports(executable: Op, path: Sequence[str]) -> list[Export]:
    """Returns the exports that `@executable::@export` or `@executable::@variant::@export` names."""
    if not exports_of(executable) and executable.holds_any(("hal.executable.binary",)):
        return [Export(executable, None, path[-1])]
    if len(path) < 2:
        return []
    exports = exports_named(executable, path[-1])
    if len(path) == 2:
        return exports
    return [export for export in exports if export.path[1] == path[1]]
