"""Adds dispatch instrumentation to stream IR: a ring that every workgroup writes a record to."""

import re
from collections.abc import Sequence

from dispatchlens_analyses.captures import (
    RING_CHUNK,
    RING_PADDING,
    CapturedFunction,
    check_ring_size,
    chunk_header,
    table_chunk,
)
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.executables import Export, exports_of
from dispatchlens_analyses.model.program import Program, Site
from dispatchlens_analyses.rewrites.edits import Edit, indentation, line_break, text_of
from dispatchlens_analyses.rewrites.standalone import affinity_of, block, device_globals, spelling_of
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import STRING

RING, QUERY = "__dispatch_instrumentation", "__query_instruments"
_EXTERNAL = "!stream.resource<external>"
_TOKENS = re.compile(rf"{STRING}|//[^\n]*|->|[\w$.%@]+|[^\s\w]".encode())


def captured_function(export: Export) -> CapturedFunction:
    source = export.function.source.decode("utf-8", "replace") if export.function else ""
    return CapturedFunction(export.name, (export.variant and export.variant.symbol) or "", "", source)


def instrumented_sites(program: Program) -> list[tuple[Site, Export]]:
    """In the order of their ids."""
    pairs = ((site, program.export_at(site)) for site in program.sites)
    return [(site, export) for site, export in pairs if export and export.function]


def instrument(program: Program, ring_size: int) -> list[Edit]:
    check_ring_size(ring_size)
    if existing := program.chunk.symbols().get(RING):
        raise ProgramError("this module is already instrumented", existing)
    if program.phase != "stream" or not program.sites:
        raise ProgramError(
            f"instrumentation is added to scheduled stream IR, and this is {program.phase} IR; "
            "`trace` runs any phase as it is"
        )
    exports = [export for executable in program.executables for export in exports_of(executable) if export.function]
    size, pairs = ring_size + RING_PADDING, instrumented_sites(program)
    functions = dict.fromkeys(export.function for export in exports if export.function)
    submissions: dict[Op, list[tuple[int, Op]]] = {}
    for number, (site, _) in enumerate(pairs):
        submission = next((op for op in site.op.ancestors() if op.name == "stream.cmd.execute"), None)
        if submission is None:
            raise ProgramError("this dispatch is in no stream.cmd.execute", site.op)
        submissions.setdefault(submission, []).append((number, site.op))
    for op in (*functions, *submissions, *(site.op for site, _ in pairs)):
        if op.is_generic:
            raise ProgramError(
                "IR in the generic form is not rewritten; print it with iree-opt first, or use `trace`", op
            )
        if op.view_or_none is None:
            raise ProgramError(f"this spelling of {op.name} is not understood, so it is not rewritten", op)
    edits = [
        _declarations(
            program,
            size,
            table_chunk(list(map(captured_function, exports)), [exports.index(export) for _, export in pairs]),
        )
    ]
    for function in functions:
        edits += _kernel_edits(function, size)
    for place, (submission, sites) in enumerate(submissions.items()):
        edits += _submission_edits(submission, sites, f"%ring{place}", size)
    return edits


def _lines_before(op: Op, lines: Sequence[str]) -> Edit:
    separator = line_break(op) + indentation(op)
    return Edit(op.start, op.start, b"".join(line.encode() + separator for text in lines for line in text.split("\n")))


def _tokens(op: Op) -> list[tuple[bytes, int, int]]:
    """Each token of the op's own text, with its start and its depth in brackets."""
    tokens, depth = [], 0
    for offset, segment in op.own_segments():
        for found in (each for each in _TOKENS.finditer(segment) if not each[0].startswith(b"//")):
            depth -= found[0] in (b")", b"]", b"}")
            tokens.append((found[0], offset + found.start(), depth))
            depth += found[0] in (b"(", b"[", b"{")
    return tokens


def _list_end(op: Op, opener: bytes, after: bytes | None = None) -> tuple[int, bool]:
    """Where the first such list ends, and whether it holds anything."""
    tokens = _tokens(op)
    first = next(
        n
        for n, (text, _, depth) in enumerate(tokens)
        if text == opener and not depth and (after is None or tokens[n - 1][0] == after)
    )
    last = next(n for n in range(first + 1, len(tokens)) if not tokens[n][2])
    return tokens[last - 1][1] + len(tokens[last - 1][0]), last > first + 1


def _appended(op: Op, opener: bytes, item: str, after: bytes | None = None) -> Edit:
    place, has_items = _list_end(op, opener, after)
    return Edit(place, place, ((", " if has_items else "") + item).encode())


def _kernel_edits(function: Op, size: int) -> list[Edit]:
    lines = [
        "%ring_start = arith.constant 0 : index",
        f"%ring = stream.binding.subspan %ring_binding[%ring_start] : !stream.binding -> memref<{size}xi8>",
        f"%ring_key = hal.instrument.workgroup[%ring : memref<{size}xi8>] dispatch(%ring_site) : index",
    ]
    return [
        _appended(function, b"(", "%ring_binding: !stream.binding {stream.alignment = 64 : index}, %ring_site: i32"),
        _lines_before(function.body[0], lines),
    ]


def _submission_edits(submission: Op, sites: Sequence[tuple[int, Op]], name: str, size: int) -> list[Edit]:
    kind = f"{_EXTERNAL}{{{name}_size}}"
    lines = [
        f"{name} = util.global.load @{RING} : {_EXTERNAL}",
        f"{name}_start = arith.constant 0 : index",
        f"{name}_size = arith.constant {size} : index",
    ]
    lines += [f"%ring_site{number} = arith.constant {number} : i32" for number, _ in sites]
    edits = [
        _lines_before(submission, lines),
        _appended(submission, b"(", f"{name} as {name}_captured: {kind}", b"with"),
    ]
    for number, op in sites:
        tokens, end = _tokens(op), _bindings_end(op)
        if op.view.all("operand"):
            colon = next(
                place
                for text, place, depth in tokens
                if text == b":"
                and depth == 1
                and place > next(at for each, at, level in tokens if each == b"(" and not level)
            )
            colon -= text_of(op)[colon - 1] == ord(" ")
            edits += [Edit(colon, colon, f", %ring_site{number}".encode()), _appended(op, b"(", "i32")]
        else:
            opening = max(place for text, place, depth in tokens if text == b"{" and not depth and place < end)
            opening -= text_of(op)[opening - 1] == ord(" ")
            edits.append(Edit(opening, opening, f"(%ring_site{number} : i32)".encode()))
        binding = f"  rw {name}_captured[{name}_start for {name}_size] : {kind}"
        edits.append(Edit(end, end, b"," + line_break(op) + indentation(op) + binding.encode()))
    return edits


def _bindings_end(op: Op) -> int:
    tokens = _tokens(op)
    first = next((n for n, (text, _, depth) in enumerate(tokens) if text in (b"ro", b"wo", b"rw") and depth == 1), None)
    if first is None:
        raise ProgramError("a dispatch with no bindings cannot be instrumented", op)
    last = next(n for n in range(first, len(tokens)) if not tokens[n][2]) - 1
    return tokens[last][1] + len(tokens[last][0])


def _declarations(program: Program, size: int, table: bytes) -> Edit:
    """They come after the device globals, which the initializer needs, and before everything that dispatches."""
    spelling, devices = spelling_of(program), device_globals(program)
    affinity = affinity_of(program.sites[0].op)
    on, kind = f" on({affinity})" if affinity else "", f"{_EXTERNAL}{{%size}}"
    setup = [
        *(
            "%zero = arith.constant 0 : i32",
            "%start = arith.constant 0 : index",
            f"%size = arith.constant {size} : index",
        ),
        f"%ring = stream.resource.alloc uninitialized{on} : {kind}",
        block(
            f"%filled = stream.cmd.execute{on} with(%ring as %captured: {kind})",
            [f"stream.cmd.fill %zero, %captured[%start for %size] : i32 -> {kind}"],
            " => !stream.timepoint",
        ),
        f"%ready = stream.timepoint.await %filled => %ring : {kind}",
        f"util.global.store %ready, @{RING} : {_EXTERNAL}",
        spelling.initializer_ending,
    ]
    prefix = table + chunk_header(RING_CHUNK, size)
    query = [
        *(
            "%one = arith.constant 1 : index",
            "%two = arith.constant 2 : index",
            f"%size = arith.constant {size} : index",
        ),
        f'%table = util.buffer.constant : !util.buffer = dense<"0x{prefix.hex().upper()}"> : vector<{len(prefix)}xi8>',
        f"%ring = util.global.load @{RING} : {_EXTERNAL}",
        f"%view = stream.tensor.export{on} %ring : tensor<{size}xi8> in {kind} -> !hal.buffer_view",
        "%first = util.list.size %pieces : !util.list<?>",
        *("%second = arith.addi %first, %one : index", "%length = arith.addi %first, %two : index"),
        "util.list.resize %pieces, %length : !util.list<?>",
        "util.list.set %pieces[%first], %table : !util.buffer -> !util.list<?>",
        "util.list.set %pieces[%second], %view : !hal.buffer_view -> !util.list<?>",
        spelling.ending,
    ]
    parts = [
        f"util.global public @{RING} : {_EXTERNAL}",
        block("util.initializer", setup),
        block(f"{spelling.function} public @{QUERY}(%pieces: !util.list<?>)", query),
    ]
    members = [op for op in program.declarations if op.kind == program.functions[0].kind]
    following = members[members.index(devices[-1]) + 1] if devices else members[0]
    return _lines_before(following, parts)
