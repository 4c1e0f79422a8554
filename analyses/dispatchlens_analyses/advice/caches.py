"""Advice on a KV cache that a call takes as an argument and returns as a longer copy."""

from collections.abc import Iterator

from dispatchlens_analyses.advice.evidence import Advice, Subject, bytes_written_by
from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.effects.data_flow import data_flow
from dispatchlens_analyses.host.commands import Command, Copy, Dispatch
from dispatchlens_analyses.host.values import Allocation, Array
from dispatchlens_analyses.symbolic.sizes import typical
from dispatchlens_analyses.units import byte_size

_LEAST_CACHE_BYTES = 64 << 10
_COPYING_OPS = ("tensor.concat", "linalg.copy")


def cache_copied(subject: Subject) -> Iterator[Advice]:
    run = subject.run
    flow = data_flow(subject.program, run)
    caches = {allocation for allocation in run.inputs if (typical(allocation.size) or 0) >= _LEAST_CACHE_BYTES}
    results = {result.range.placed.allocation for result in run.results if isinstance(result, Array)}

    from_cache: set[Command] = set()
    for command in filter(_only_copies, flow.producers):
        if _touches(command, caches, is_write=False) or not from_cache.isdisjoint(flow.producers[command]):
            from_cache.add(command)
    to_result: dict[Command, None] = {}
    for command in reversed(flow.consumers):
        passes_it_on = any(consumer in to_result for consumer in flow.consumers[command])
        if command in from_cache and (passes_it_on or _touches(command, results, is_write=True)):
            to_result[command] = None

    copies = list(to_result)
    if (typical(bytes_written_by(copies)) or 0) >= _LEAST_CACHE_BYTES:
        yield subject.saving_time(
            "cache-copied",
            f"Every call copies {byte_size(bytes_written_by(copies))} from its arguments to its results, "
            "as a step does that returns its KV cache.",
            "Keep the cache in a mutable global of a fixed length, and write only the new position.",
            copies,
        )


def _only_copies(command: Command) -> bool:
    if not isinstance(command, Dispatch):
        return isinstance(command, Copy)
    cost = cost_of(command)
    return cost.flops == 0 and (cost.root is None or cost.root.name in _COPYING_OPS)


def _touches(command: Command, allocations: set[Allocation], is_write: bool) -> bool:
    accesses = cost_of(command).accesses
    return any(access.is_write == is_write and access.range.allocation in allocations for access in accesses)
