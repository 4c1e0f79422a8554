"""A module as functions, globals, executables and dispatch sites, with a cache that outlives edits elsewhere."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from dispatchlens_analyses.errors import InputError
from dispatchlens_analyses.model.executables import EXECUTABLES, Export, exports_of
from dispatchlens_grammar.document import Chunk, Document
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import symbol_path, symbol_text

FUNCTIONS = ("util.func", "func.func", "util.initializer")
SITES = (
    *("stream.cmd.dispatch", "stream.async.dispatch", "stream.tensor.dispatch", "flow.dispatch"),
    *("flow.dispatch.workgroups", "hal.command_buffer.dispatch", "hal.command_buffer.dispatch.symbol"),
)
_RESULTS_KEPT = 8
_Result = TypeVar("_Result")


@dataclass(eq=False)
class Site:
    op: Op
    function: Op
    references: Sequence[str]  # One for each variant that it may run.

    @property
    def symbol(self) -> str:
        return self.references[0] if self.references else self.op.name


def function_kind(function: Op) -> str:
    return "initializer" if function.name == "util.initializer" else "public" if function.is_public else "private"


def function_name(function: Op) -> str:
    return function.symbol or f"initializer:{function.line}"


def enclosing_function(op: Op) -> Op | None:
    """The host function that an op is in, or is."""
    chain = [op, *op.ancestors()]
    is_device = any(each.name in EXECUTABLES for each in chain)
    return None if is_device else next((each for each in chain if each.name in FUNCTIONS), None)


def own_cache(op: Op, key: str, compute: Callable[[], _Result]) -> _Result:
    """For what depends on nothing outside the op's member of the module."""
    if (key, op) not in op.anchor.cache:
        op.anchor.cache[key, op] = compute()
    result: _Result = op.anchor.cache[key, op]
    return result


def sites_in(function: Op) -> dict[Op, Site]:
    def references(op: Op) -> Sequence[str]:
        view = op.view_or_none
        if view and (selector := view.optional("function")):
            lookups = function.find("hal.executable.lookup.function", "hal.executable.export.ordinal")
            view = next((each.view_or_none for each in lookups if selector in each.results), None)
            return [*view.listed("function"), *view.listed("target")][:1] if view else []
        return view.listed("entry_points") if view else []

    return own_cache(
        function, "sites", lambda: {op: Site(op, function, references(op)) for op in function.find(*SITES)}
    )


def _named_by(function: Op, field: str, *op_names: str) -> list[str]:
    def find() -> list[str]:
        views = (op.view_or_none for op in function.find(*op_names))
        return list(dict.fromkeys(text for view in views if view and (text := view.attribute(field))))

    return own_cache(function, field, find)


class Program:
    """Lives until the next edit. Get one with `program_of`."""

    def __init__(self, chunk: Chunk) -> None:
        self.chunk = chunk
        self._reading: list[dict[Hashable, Any]] = []

    @functools.cached_property
    def declarations(self) -> list[Op]:
        def flattened(ops: Sequence[Op]) -> Iterator[Op]:
            for op in ops:
                if op.name == "builtin.module":
                    yield from flattened(op.body)
                else:
                    yield op

        return list(flattened(self.chunk.members))

    @functools.cached_property
    def functions(self) -> list[Op]:
        return [op for op in self.declarations if op.name in FUNCTIONS]

    @functools.cached_property
    def executables(self) -> list[Op]:
        return [op for op in self.declarations if op.name in EXECUTABLES]

    @property
    def globals(self) -> list[Op]:
        return [op for op in self.declarations if op.name == "util.global"]

    @functools.cached_property
    def initializers(self) -> list[Op]:
        return [op for op in self.functions if op.name == "util.initializer"]

    @functools.cached_property
    def entry_points(self) -> list[Op]:
        return [op for op in self.functions if function_kind(op) == "public" and op.regions]

    @functools.cached_property
    def sites(self) -> list[Site]:
        return [site for function in self.functions for site in sites_in(function).values()]

    @functools.cached_property
    def phase(self) -> str:
        dialects = {site.op.name.rpartition(".dispatch")[0] for site in self.sites}
        kinds = {executable.name for executable in self.executables}
        if "hal.command_buffer" in dialects:
            return "hal"
        if kinds & {"hal.executable", "hal.executable.source"} and "flow" not in dialects:
            bodies = [export.function for each in self.executables for export in exports_of(each) if export.function]
            if any(body.name.startswith(("llvm.", "spirv.")) for body in bodies):
                return "executable-targets"
            is_configured = any("translation_info" in body.own_text() for body in bodies)
            return "executable-configurations" if is_configured else "executable-sources"
        for level, phase in (
            ("stream.cmd", "stream"),
            ("stream.async", "stream-async"),
            ("stream.tensor", "stream-tensor"),
        ):
            if level in dialects:
                return phase
        if dialects or kinds:
            return "stream" if "stream.executable" in kinds else "flow"
        return "stream" if any(function.find("stream.cmd.execute") for function in self.functions) else "input"

    def entry_point(self, name: str | None) -> Op:
        """The function of that name; by default the only public one, else `main`."""
        named = {op.symbol: op for op in self.functions if op.regions and op.symbol}
        public = self.entry_points or list(named.values())
        if name is None and len(public) == 1:
            return public[0]
        wanted = (name or "main").removeprefix("@")
        if wanted in named:
            return named[wanted]
        if not public:
            raise InputError("the module has no function to call")
        choices = ", ".join(symbol_text(op.symbol or "") for op in public[:12]) + (", ..." if len(public) > 12 else "")
        problem = f"there is no function {symbol_text(wanted)}" if name else "say which function with --function"
        raise InputError(f"{problem}; the module has {choices}")

    def lookup(self, reference: str, user: Op) -> Op | None:
        """The op that the first part of a reference names."""
        name = symbol_path(reference)[0]
        table = next(
            (op for op in user.ancestors() if op.name == "builtin.module" and op is not self.chunk.module), None
        )
        found = table and self.chunk.symbols(table).get(name)
        return found or self._depend(("symbol", name))

    def exports_at(self, site: Site) -> list[Export]:
        if site.op.name == "flow.dispatch.workgroups":
            return exports_of(site.op)
        found = []
        for reference in site.references:
            path, executable = symbol_path(reference), self.lookup(reference, site.op)
            if executable is None or executable.name not in EXECUTABLES:
                continue
            exports = exports_of(executable)
            by_name: dict[str, list[Export]] = own_cache(executable, "by name", dict)
            for export in () if by_name else exports:
                by_name.setdefault(export.name, []).append(export)
            found += [export for export in by_name.get(path[-1], ()) if len(path) == 2 or export.path[1] == path[1]]
            if not exports and executable.find("hal.executable.binary"):
                found.append(Export(executable, None, path[-1]))
        return found

    def export_at(self, site: Site) -> Export | None:
        """The first variant that has a body."""
        exports = self.exports_at(site)
        return next((export for export in exports if export.function), exports[0] if exports else None)

    def site_of(self, op: Op) -> Site | None:
        function = enclosing_function(op)
        return sites_in(function).get(op) if function else None

    def reachable(self, function: Op) -> list[Op]:
        """The function and all that it calls."""
        found = {function: None}
        pending = [function]
        while pending:
            caller = pending.pop()
            for reference in _named_by(caller, "callee", "util.call", "func.call"):
                if (callee := self.lookup(reference, caller)) and callee not in found:
                    found[callee] = None
                    pending.append(callee)
        return list(found)

    def roots_reaching(self, function: Op) -> list[Op]:
        """The entry points and initializers that lead to a function; or itself, if none does."""
        if function_kind(function) == "initializer":
            return [function]
        return self._roots.get(function) or [function]

    def initializers_of(self, variable: Op) -> tuple[Op, ...]:
        result: tuple[Op, ...] = self._depend(("initializers", variable.symbol))
        return result

    def remember(self, owner: Op, key: Hashable, compute: Callable[[], _Result]) -> _Result:
        """Computes once for as long as the owner, and every symbol that the computation looked up, stay the same."""
        results: dict[Hashable, tuple[_Result, dict[Hashable, Any], Program]] = own_cache(owner, "remembered", dict)
        entry = results.pop(key, None)
        if entry is None or not (entry[2] is self or all(self._answer(each) == old for each, old in entry[1].items())):
            self._reading.append({})
            try:
                entry = compute(), self._reading[-1], self
            finally:
                self._reading.pop()
        results[key] = entry[0], entry[1], self
        if len(results) > _RESULTS_KEPT:
            del results[next(iter(results))]
        if self._reading:
            self._reading[-1].update(entry[1])
        return entry[0]

    def _depend(self, question: tuple[str, str | None]) -> Any:
        answer = self._answer(question)
        if self._reading:
            self._reading[-1][question] = answer
        return answer

    def _answer(self, question: Any) -> Any:
        kind, name = question
        return self.chunk.symbols().get(name) if kind == "symbol" else self._stores.get(name, ())

    @functools.cached_property
    def _stores(self) -> dict[str, tuple[Op, ...]]:
        stores: dict[str, tuple[Op, ...]] = {}
        reading, self._reading = self._reading, []
        for initializer in self.initializers:
            for function in self.reachable(initializer):
                names = own_cache(
                    function,
                    "stored",
                    lambda: [symbol_path(each)[0] for each in _named_by(function, "global", "util.global.store")],
                )
                for name in names:
                    stores[name] = (*stores.get(name, ()), initializer)
        self._reading = reading
        return stores

    @functools.cached_property
    def _roots(self) -> dict[Op, list[Op]]:
        """An entry point that another one calls, such as `main$async`, comes after its caller."""
        roots: dict[Op, list[Op]] = {}
        for root in self.entry_points + self.initializers:
            for function in self.reachable(root):
                roots.setdefault(function, []).append(root)
        return {function: sorted(found, key=lambda root: len(roots[root])) for function, found in roots.items()}


def program_of(chunk: Chunk) -> Program:
    found = chunk.cache.get("program")
    if not isinstance(found, Program):
        found = chunk.cache["program"] = Program(chunk)
    return found


def default_chunk(document: Document) -> int:
    """The last chunk that holds a dispatch, counted from 0."""
    numbers = range(len(document.chunks) - 1, -1, -1)
    if len(numbers) == 1:
        return 0
    with_sites = (number for number in numbers if program_of(document.chunks[number]).sites)
    return next(with_sites, next((number for number in numbers if document.chunks[number].members), 0))
