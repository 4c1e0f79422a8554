"""`benchmarks`: a standalone module for each executable, which times its sites under IREE."""

import os

import msgspec

from dispatchlens.errors import Error
from dispatchlens.workspace.calls import CallSpec, resolve
from dispatchlens.workspace.hosting import give_sizes
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.model.dispatchables import dispatchables, sites_or_exports
from dispatchlens_analyses.rewrites.benchmarks import BenchmarkListing, plan_benchmarks


class BenchmarksRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for benchmarks of the selected sites. The call's inputs give their dynamic sizes."""

    call: CallSpec = CallSpec()
    selection: Selection = Selection()
    target: str = "*"
    """A glob for the variants to benchmark."""
    prefers_stream: bool = False
    """Whether a `hal.executable` is dispatched with stream ops, which every release of IREE reads."""
    names_sites: bool = False
    """Whether a file's name tells which of its executable's sites it has, so that it replaces no other site's file."""


class Benchmarks(msgspec.Struct, frozen=True, kw_only=True):
    """Benchmark modules, ready to be written, and the list of what they hold and leave out."""

    listing: BenchmarkListing
    files: dict[str, bytes]


def benchmarks(workspace: Workspace, request: BenchmarksRequest) -> Benchmarks:
    """Returns the benchmarks of the selected sites. Raises `Error` if the module has no site."""
    spec = give_sizes(workspace, request.call)
    source = workspace.checked_source()
    call = resolve(source, workspace.settings, spec, request.selection)
    sites = sites_or_exports(source.program, {op for op, _, _ in dispatchables(source.program) if call.includes(op)})
    if not sites:
        raise Error(f"{source.name} has no dispatch site to benchmark")
    with source.placing_errors():
        planned = plan_benchmarks(
            source.program,
            sites,
            inputs=call.input_shapes(),
            source_name=os.path.basename(source.name),
            target=request.target,
            line_of=source.line,
            prefers_stream=request.prefers_stream,
            names_sites=request.names_sites,
        )
    files = {file.name: file.text for file in planned.files}
    return Benchmarks(listing=source.with_own_lines(planned.listing()), files=files)
