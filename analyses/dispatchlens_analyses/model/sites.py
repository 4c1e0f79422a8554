"""Dispatch sites: the ops of host code that run a kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_grammar.tree import Op

SITES = (
    "stream.cmd.dispatch",
    "stream.async.dispatch",
    "stream.tensor.dispatch",
    "flow.dispatch",
    "flow.dispatch.workgroups",
    "hal.command_buffer.dispatch",
    "hal.command_buffer.dispatch.symbol",
)
_EXPORT_LOOKUPS = ("hal.executable.lookup.function", "hal.executable.export.ordinal")
_NEARBY_BYTES = 2000


@dataclass(eq=False)
class Site:
    """A dispatch op, and the function that it is in."""

    op: Op
    function: Op
    references: Sequence[str]  # To the exports that it may run, one for each variant. An inline kernel has none.

    @property
    def symbol(self) -> str:
        """Returns what the site is called in reports: its first reference, or else the name of its op."""
        return self.references[0] if self.references else self.op.name


def sites_in(function: Op) -> dict[Op, Site]:
    """Returns the sites of a function by their ops, in the order of the text."""
    return own_cache(function, "sites", lambda: {op: site_at(op, function) for op in function.find(*SITES)})


def site_at(op: Op, function: Op) -> Site:
    """Returns the site that a dispatch op is. It does not look at the function's other sites."""
    return own_cache(op, "site", lambda: Site(op, function, _references(op, function)))


def _references(site_op: Op, function: Op) -> Sequence[str]:
    view = site_op.view_or_none
    if view is None:
        return []
    # In the hal dialect, a site takes its export as an operand.
    if export_value := view.optional("function"):
        return _looked_up_reference(export_value, site_op, function)
    return view.listed("entry_points")


def _looked_up_reference(export_value: str, site_op: Op, function: Op) -> Sequence[str]:
    """Returns the reference that the op which defines this value looks up, or nothing if it cannot be read."""

    def find_lookups() -> dict[str, Op]:
        return {result: op for op in reversed(function.find(*_EXPORT_LOOKUPS)) for result in op.results}

    # IREE looks an export up just before it dispatches it, which spares a walk through the whole function.
    above = (site_op.parent or function).children_in(site_op.start - _NEARBY_BYTES, site_op.start)
    nearby = (op for op in reversed(above) if op.name in _EXPORT_LOOKUPS)
    lookup = next((op for op in nearby if export_value in op.results), None)
    lookup = lookup or own_cache(function, "export lookups", find_lookups).get(export_value)
    if lookup is None or lookup.view_or_none is None:
        return []
    references = lookup.view.listed("function") or lookup.view.listed("target")
    return references[:1]
