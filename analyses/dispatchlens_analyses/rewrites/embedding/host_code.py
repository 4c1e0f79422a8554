"""Makes sites dispatch kernels in object code, and gives those the memory that they need."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.caching import own_cache
from dispatchlens_analyses.model.functions import enclosing_function
from dispatchlens_analyses.model.program import Program
from dispatchlens_analyses.rewrites.devices import first_after_devices, on_clause
from dispatchlens_analyses.rewrites.edits import Edit, applied, indentation, insertion, lines_before, removal
from dispatchlens_analyses.rewrites.embedding.graph_calls import SegmentsCode
from dispatchlens_analyses.rewrites.embedding.host_sizes import HostSizes
from dispatchlens_analyses.rewrites.embedding.load_time import as_in_initializer, ops_behind, weights_are_loaded
from dispatchlens_analyses.rewrites.embedding.segment_code import rewritten_segments
from dispatchlens_analyses.rewrites.embedding.shims import Area, Entry, ObjectKernel, export_name, shim_executable
from dispatchlens_analyses.rewrites.mlir_text import block, execution, initializer, spelling_of
from dispatchlens_analyses.rewrites.op_tokens import OpTokens
from dispatchlens_grammar.tree import Op

_CONSTANT = "!stream.resource<constant>"
_TRANSIENT = "!stream.resource<transient>"
_ALIGNMENT = 64


def submission_of(site: Op) -> Op:
    """Returns the `stream.cmd.execute` around a site. Raises `ProgramError` if the site cannot be rewritten."""
    submission = next((op for op in site.ancestors() if op.name == "stream.cmd.execute"), None)
    if submission is None or site.name != "stream.cmd.dispatch":
        raise ProgramError("it is in no stream.cmd.execute", site)
    if site.is_generic or submission.is_generic:
        raise ProgramError("IR in the generic form is not rewritten; print it with iree-opt first", site)
    return submission


def can_run_at_load(program: Program, site: Op, entry: Entry) -> bool:
    """Returns whether all that an entry is given at a site is known when the module is loaded."""
    return ops_behind(program, _values_used(site, entry), submission_of(site)) is not None


def with_kernels(program: Program, kernels: Mapping[Op, ObjectKernel], segments: SegmentsCode | None = None) -> bytes:
    """Returns the module in which some sites, and some whole segments, run object code in place of their own."""
    by_submission: dict[Op, dict[Op, ObjectKernel]] = {}
    for site, kernel in kernels.items():
        by_submission.setdefault(submission_of(site), {})[site] = kernel

    distinct = {kernel.name: kernel for kernel in kernels.values()}
    declarations = [shim_executable(kernel.name, kernel.entries, [kernel.file_name]) for kernel in distinct.values()]
    initializers: list[Edit] = []
    edits = [
        removal(executable) for executable in _left_unused(program, {*kernels, *(segments.sites if segments else ())})
    ]
    if segments:
        rewritten = rewritten_segments(program, segments)
        declarations += rewritten.declarations
        initializers += rewritten.initializers
        edits += rewritten.edits
    for number, (submission, own_kernels) in enumerate(by_submission.items()):
        rewrite = _SubmissionRewrite(program, submission, own_kernels, f"dispatchlens{number}")
        edits += rewrite.edits()
        if rewrite.kept_bytes:
            declarations.append(f"util.global private {rewrite.kept_global} : {_CONSTANT}")
            # IREE records a function's command buffers, with their buffers, in an initializer just above it.
            function = enclosing_function(submission)
            assert function
            initializers.append(lines_before(function, [rewrite.packing_initializer()]))

    chunk = program.chunk
    first = first_after_devices(program)
    start = min((edit.start for edit in edits if edit.start <= first.start < edit.end), default=first.start)
    edits.append(insertion(start, _lines(declarations)))
    edits += initializers
    return applied(chunk.document.text, edits, chunk.start, chunk.end)


def _lines(texts: Iterable[str]) -> bytes:
    return "".join(f"{text}\n" for text in texts).encode()


def _left_unused(program: Program, replaced: Container[Op]) -> list[Op]:
    return [
        executable
        for executable, sites in program.sites_by_executable.items()
        if all(site.op in replaced for site in sites) and executable is not program.declarations[-1]
    ]


class _Source(NamedTuple):
    name: str
    type: str
    size: str


def _sources_of(submission: Op) -> dict[str, _Source]:
    """Returns the resources that a submission captures, by their names inside it."""
    view = submission.view
    sources = map(_Source, view.all("source"), view.all("source_type"), view.all("source_size"))
    return own_cache(submission, "sources", lambda: dict(zip(view.all("argument"), sources)))


def _values_used(site: Op, entry: Entry) -> Iterator[str]:
    """Yields the names, outside its submission, of what a site gives to an entry."""
    view = site.view
    sources = _sources_of(submission_of(site))
    for position in entry.bindings:
        source, _, size = sources[view.all("resource")[position]]
        yield from (source, size)
        yield from (view.all(field)[position] for field in ("resource_offset", "resource_length", "resource_size"))
    yield from (view.all("operand")[position] for position in entry.constants)


def _dispatch(site: Op, kernel: ObjectKernel, entry: Entry, areas: Mapping[Area, str]) -> str:
    """Returns the dispatch of an entry. `areas` has the text of the binding for each area."""
    view = site.view
    fields = ("resource_accesses", "resource", "resource_offset", "resource_length", "resource_type", "resource_size")
    own_bindings = [
        f"{access} {resource}[{offset} for {length}] : {kind}{{{size}}}"
        for access, resource, offset, length, kind, size in zip(*map(view.all, fields))
    ]
    bindings = [*(own_bindings[position] for position in entry.bindings), *(areas[area] for area in entry.areas)]
    constants = [view.all("operand")[position] for position in entry.constants]
    operands = f"({', '.join(constants)} : {', '.join(['i32'] * len(constants))})" if constants else ""
    return block(f"stream.cmd.dispatch @{kernel.name}::@{export_name(entry)}{operands}", [",\n".join(bindings)])


class _SubmissionRewrite:
    """The changes to one `stream.cmd.execute`. It gets one buffer of scratch, and one global for its packed weights."""

    def __init__(self, program: Program, submission: Op, kernels: Mapping[Op, ObjectKernel], name: str) -> None:
        self._program = program
        self._submission = submission
        self._kernels = kernels
        self._on = on_clause(submission)
        self._prefix = f"%{name}_"
        self.kept_global = f"@{name}_packed_weights"
        self.kept_bytes = 0
        self._kept_offsets: dict[Op, int] = {}
        for site, kernel in kernels.items():
            self._kept_offsets[site] = self.kept_bytes
            self.kept_bytes += kernel.kept_bytes

    def edits(self) -> list[Edit]:
        sizes = HostSizes(self._prefix)
        scratch = f"{self._prefix}scratch"
        scratch_size, scratch_ranges = self._laid_out_scratch(sizes)
        scratch_type = f"{_TRANSIENT}{{{scratch_size}}}"

        edits = []
        for site, kernel in self._kernels.items():
            areas = {area: f"rw {scratch}_in{part} : {scratch_type}" for area, part in scratch_ranges[site].items()}
            if kernel.kept_bytes:
                areas[Area.KEPT] = self._kept_binding("ro", site, sizes)
            steps = [_dispatch(site, kernel, entry, areas) for entry in kernel.entries if not entry.runs_at_load]
            text = steps[0] if len(steps) == 1 else block("stream.cmd.serial", steps)
            edits.append(Edit(site.start, site.end, text.encode().replace(b"\n", b"\n" + indentation(site))))

        resources = []
        captures = []
        if any(scratch_ranges.values()):
            resources.append(f"{scratch} = stream.resource.alloc uninitialized{self._on} : {scratch_type}")
            captures.append(f"{scratch} as {scratch}_in: {scratch_type}")
        if self.kept_bytes:
            resources.append(f"{self._prefix}kept = util.global.load immutable {self.kept_global} : {_CONSTANT}")
            captures.append(self._kept_capture(sizes))
        if captures:
            edits.append(lines_before(self._submission, [*sizes.lines, *resources]))
            edits.append(OpTokens(self._submission).appended_to_list(", ".join(captures), keyword=b"with"))
        return edits

    def _laid_out_scratch(self, sizes: HostSizes) -> tuple[str, dict[Op, dict[Area, str]]]:
        """Returns the size of the scratch, and each area's range. Only sites that may run at once lie side by side."""
        ranges: dict[Op, dict[Area, str]] = {site: {} for site in self._kernels}
        ends_by_step: dict[Op, str] = {}
        for site, kernel in self._kernels.items():
            step = next(op for op in (site, *site.ancestors()) if op.parent is self._submission)
            for area, size in ((Area.SHARED, kernel.shared_bytes), (Area.SLOTS, kernel.slots_bytes)):
                if size == 0:
                    continue
                start = ends_by_step.get(step, sizes.number(0))
                needed = sizes.of_site(size, site.view.all("operand"))
                length = sizes.combined("maxsi", [needed, sizes.number(_ALIGNMENT)])
                ranges[site][area] = f"[{start} for {length}]"
                ends_by_step[step] = sizes.combined("addi", [start, length])
        return sizes.combined("maxsi", [sizes.number(0), *ends_by_step.values()]), ranges

    def _kept_type(self, sizes: HostSizes) -> str:
        return f"{_CONSTANT}{{{sizes.number(self.kept_bytes)}}}"

    def _kept_capture(self, sizes: HostSizes) -> str:
        return f"{self._prefix}kept as {self._prefix}kept_in: {self._kept_type(sizes)}"

    def _kept_binding(self, access: str, site: Op, sizes: HostSizes) -> str:
        start = sizes.number(self._kept_offsets[site])
        length = sizes.number(self._kernels[site].kept_bytes)
        return f"{access} {self._prefix}kept_in[{start} for {length}] : {self._kept_type(sizes)}"

    def packing_initializer(self) -> str:
        """Returns the initializer that runs the entries which need only weights."""
        sizes = HostSizes(self._prefix)
        sources = _sources_of(self._submission)
        dispatches = []
        values: list[str] = []
        captures = {self._kept_capture(sizes): None}
        for site, kernel in self._kernels.items():
            for entry in filter(lambda entry: entry.runs_at_load, kernel.entries):
                dispatches.append(_dispatch(site, kernel, entry, {Area.KEPT: self._kept_binding("rw", site, sizes)}))
                values += _values_used(site, entry)
                for inner_name in (site.view.all("resource")[position] for position in entry.bindings):
                    source, kind, size = sources[inner_name]
                    captures[f"{source} as {inner_name}: {kind}{{{size}}}"] = None

        definitions = ops_behind(self._program, values, self._submission)
        assert definitions is not None, "a kernel packs its weights ahead only where `can_run_at_load`"
        kept = f"{self._prefix}kept"
        # Without `once`, IREE would keep the command buffer for next time, and crashes on that in an initializer.
        submit = f"stream.cmd.execute once{self._on} await({self._prefix}loaded) =>"
        lines = [
            *map(as_in_initializer, definitions),
            *sizes.lines,
            *weights_are_loaded(self._program, self._submission, self._prefix),
            f"{kept} = stream.resource.alloc uninitialized{self._on} : {self._kept_type(sizes)}",
            execution(f"{kept}_done = {submit} with({', '.join(captures)})", dispatches),
            f"{kept}_ready = stream.timepoint.await {kept}_done => {kept} : {self._kept_type(sizes)}",
            f"util.global.store {kept}_ready, {self.kept_global} : {_CONSTANT}",
        ]
        return initializer(lines, spelling_of(self._program))
