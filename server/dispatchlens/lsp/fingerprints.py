"""Digests of the IR that a measurement depends on. Comments, locations and layout change none of them."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence

from dispatchlens.lsp.kernel_digests import kernel_digest, work_digest
from dispatchlens.lsp.measurements import Reach
from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.host.dry_runs import Inputs, dry_run, executions
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.functions import FUNCTIONS
from dispatchlens_analyses.model.program import Program, program_of
from dispatchlens_analyses.model.sites import Site
from dispatchlens_analyses.model.structure import structure_of
from dispatchlens_analyses.rewrites.devices import device_globals, module_attributes
from dispatchlens_analyses.symbolic.sizes import number_or_none
from dispatchlens_grammar.memoizing import memoized
from dispatchlens_grammar.ops.tokens import without_noise
from dispatchlens_grammar.tree import Op
from dispatchlens_native.cache import digest


def fingerprint(op: Op, reach: Reach, function_name: str | None, shapes_in: Callable[[Program], Inputs]) -> str:
    """Returns the digest of the IR within reach of an op, in a call of a function. Only a site has a short reach."""
    program = program_of(op.anchor.chunk)
    if reach is Reach.LOG:
        return digest(program.chunk.document.text[:])
    site = program.site_of(op) if reach is Reach.SITE else None
    if site is None:
        return program_digest(program)

    sizes = Counter(map(_sizes_of, _executions(program, site, function_name, shapes_in(program))))
    if any(None in execution for execution in sizes):
        return program_digest(program)  # Any op may decide what the dry run cannot tell.
    kernels = map(kernel_digest, program.exports_at(site))
    return digest(structure_of(op), *kernels, target_digest(program), repr(sizes))


def compiled_fingerprint(
    original: Op, site: Site | None, reach: Reach, function_name: str | None, shapes_in: Callable[[Program], Inputs]
) -> str:
    """Returns the same for an op of an input program, where the measurement is about a site that IREE made of it.

    The site's own text is left out, as it names the whole buffers that IREE lays out anew after any edit.
    """
    if site and reach is Reach.SITE:
        program = program_of(site.op.anchor.chunk)
        dispatches = _executions(program, site, function_name, shapes_in(program))
        work = Counter((work_digest(dispatch), *_work_sizes_of(dispatch)) for dispatch in dispatches)
        if work and not any(None in execution for execution in work):
            return digest(target_digest(program), repr(work))
    return program_digest(program_of(original.anchor.chunk))


@memoized
def program_digest(program: Program) -> str:
    """Returns the digest of all of a program."""
    chunk = program.chunk
    ops = [op for op in chunk.ops if op is not chunk.module] + chunk.members if chunk.module else chunk.ops
    texts = (own_cache(op, "text digest", functools.partial(_text_digest, op)) for op in ops)
    return digest(repr(module_attributes(program)), *texts)


def _text_digest(op: Op) -> str:
    return digest(" ".join(without_noise(op.source.decode("latin-1")).split()))


@memoized
def target_digest(program: Program) -> str:
    """Returns the digest of the devices that IREE would compile the program for."""
    return digest(repr(module_attributes(program)), *map(structure_of, device_globals(program)))


def _executions(program: Program, site: Site, function_name: str | None, shapes: Inputs) -> Sequence[Dispatch]:
    """Returns the dispatches of a site in a call of the function, or else in the first call that reaches it."""
    function = program.chunk.symbols().get(function_name or "")
    is_callable = function is not None and function.name in FUNCTIONS
    if function and is_callable and (dispatches := dry_run(program, function, shapes).dispatches.get(site.op)):
        return dispatches
    _, dispatches = executions(program, site, shapes)
    return dispatches


def _sizes_of(dispatch: Dispatch) -> tuple[float | None, ...]:
    lengths = (number_or_none(binding.range.length) for binding in dispatch.bindings)
    return (*_work_sizes_of(dispatch), *dispatch.push_constants, *lengths)


def _work_sizes_of(dispatch: Dispatch) -> tuple[float | None, ...]:
    sizes = (dispatch.times, *dispatch.workload, *(dispatch.grid or ()), *dispatch.dimensions)
    return tuple(map(number_or_none, sizes))
