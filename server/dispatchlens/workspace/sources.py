"""A file as the module that commands work on, whatever form it was saved in."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dispatchlens.errors import Error, Place, UsageError
from dispatchlens.workspace.settings import Settings
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.model.program import Program, default_chunk, program_of
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.text import SIZE_LIMIT, Text, is_plain, mapped_text, to_utf8
from dispatchlens_grammar.tree import Op
from dispatchlens_grammar.values.patterns import MalformedError, quote

if TYPE_CHECKING:
    from dispatchlens_hal.backends.iree_tools import IreeTools

PHASES = ("flow", "stream", "executable-sources", "executable-configurations", "hal")
_BYTECODE = b"ML\xefR"
_MAPPED_FROM = 16 << 20
_SOURCE_DIALECTS = (
    "linalg.",
    "torch.",
    "stablehlo.",
    "tosa.",
    "chlo.",
    "tensor.",
    "iree_linalg_ext.",
    "tm_tensor.",
    "flow.dispatch.",
)
_LINE_KEYS = frozenset(
    ("line", "lines", "producer", "after", "waits_for", "awaited_by", "critical_path", "sites", "agreed", "passed_on")
)


def iree_tools(settings: Settings) -> IreeTools:
    from dispatchlens_hal.backends.iree_tools import IreeTools

    return IreeTools(
        settings.iree_path, tuple(settings.iree_compile_flags), tuple(settings.iree_run_flags), settings.device
    )


def read_text(name: str, settings: Settings) -> Text:
    """`-` is standard input. A large plain file is mapped, not read."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
            status = os.fstat(file.fileno())
            is_regular = stat.S_ISREG(status.st_mode) and name != "-"
            if is_regular and _MAPPED_FROM <= status.st_size <= SIZE_LIMIT:
                mapped = mapped_text(file)
                if is_plain(mapped[: 1 << 16]):
                    return mapped
            saved = b"" if status.st_size > SIZE_LIMIT else file.read() if is_regular else _read_stream(file)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
    if max(status.st_size, len(saved)) > SIZE_LIMIT:
        raise UsageError(
            f"{name} is larger than the limit of 2 GiB; print it with --mlir-elide-elementsattrs-if-larger=64"
        )
    if saved.startswith(_BYTECODE):
        try:
            return iree_tools(settings).run(
                "iree-opt", "--allow-unregistered-dialect", "-", given=saved, timeout=settings.timeout
            )
        except ProgramError as error:
            raise UsageError(f"{name} is MLIR bytecode: {error.message}") from None
    text = to_utf8(saved)
    if b"\0" in text[:4096]:
        raise UsageError(f"{name} is not MLIR: it holds binary data")
    return text


def _read_stream(file: Any) -> bytes:
    pieces = [file.read(1 << 20)]
    while pieces[-1] and len(pieces) <= (SIZE_LIMIT >> 20) + 1 and (len(pieces) > 1 or pieces[0].strip(b"\0")):
        pieces.append(file.read(1 << 20))
    return b"".join(pieces)


class Source:
    """One chunk of a document. If IREE compiled it from an input program, `original` is that, and has the lines."""

    def __init__(self, name: str, document: Document, chunk: int, original: Source | None = None) -> None:
        self.name, self.document, self.chunk, self.original = name, document, chunk, original

    @classmethod
    def of_text(
        cls, name: str, text: Text, chunk: int | None = None, note: Callable[[str], None] | None = None
    ) -> Source:
        """`chunk` counts from 1."""
        document = Document(text)
        count = len(document.chunks)
        if chunk is not None and not 1 <= chunk <= count:
            raise UsageError(f"{name} has no chunk {chunk}; its last is chunk {count}")
        number = default_chunk(document) if chunk is None else chunk - 1
        if count > 1 and chunk is None and note:
            title = document.chunks[number].title
            note(f"using chunk {number + 1} of {count}{f' ({title})' if title else ''}; choose another with --chunk")
        return cls(name, document, number)

    @property
    def program(self) -> Program:
        return program_of(self.document.chunks[self.chunk])

    @property
    def is_input_program(self) -> bool:
        program = self.program
        if program.executables or program.chunk.problems:
            return False
        return any(op.name.startswith(_SOURCE_DIALECTS) for function in program.functions for op in function.walk())

    def compiled_text(self, phase: str, settings: Settings) -> bytes:
        """This module at a later phase, with locations that name its lines."""
        from dispatchlens.workspace.origins import without_locations
        from dispatchlens_analyses.rewrites.standalone import compile_flags
        from dispatchlens_hal.backends.iree_tools import HOST_CPU, IreeError

        tools, chunk = iree_tools(settings), self.program.chunk
        text = b"\n" * self.document.lines.line_of(chunk.start) + self.document.text[chunk.start : chunk.end]
        has_target = b"#hal.device." in text or any(
            "-target-device" in flag or "-target-backends" in flag for flag in tools.compile_flags
        )
        flags = (
            [*(() if has_target else HOST_CPU), *(["--iree-opt-const-eval=false"] if b"__elided__" in text else [])]
            if self.is_input_program
            else compile_flags(self.program)
        )
        try:
            arguments = [*flags, *tools.compile_flags, f"--compile-to={phase}", "--mlir-print-debuginfo", "-"]
            printed = tools.run("iree-compile", *arguments, given=without_locations(text), timeout=settings.timeout)
        except IreeError as error:
            offsets = [
                self.document.lines.offset(line - 1, column - 1, "utf-8")
                for line, column, severity, _ in error.diagnostics
                if severity == "error" and line
            ]
            raise Error(error.message, self.place(offsets[0]) if offsets else None) from None
        return printed.replace(b'"<stdin>"', quote(os.path.abspath(self.name)).encode())

    def scheduled(self, settings: Settings, note: Callable[[str], None] | None = None) -> Source:
        """Itself, unless it is an input program, which IREE compiles to the stream phase."""
        if not self.is_input_program:
            return self
        if note:
            note(f"{self.name} is an input program; compiling it to the stream phase with IREE")
        return Source(self.name, Document(self.compiled_text("stream", settings)), 0, self)

    def own_offset(self, offset: int) -> int:
        """The same place in the text that the user has."""
        if self.original is None:
            return offset
        from dispatchlens.workspace.origins import origins_of

        op, name = self.program.chunk.op_at(offset), os.path.abspath(self.name)
        origins = (origin for each in ([op, *op.ancestors()] if op else []) for origin in origins_of(each))
        first = next((origin for origin in origins if origin.file == name), None)
        return (
            self.original.document.lines.offset(first.line - 1, first.column - 1, "utf-8")
            if first
            else self.original.program.chunk.start
        )

    def place(self, offset: int) -> Place:
        offset, document = self.own_offset(offset), (self.original or self).document
        line, column = document.lines.position(offset)
        spans = (
            (max(document.lines.start_of(line), offset - 500), offset),
            (offset, min(document.lines.end_of(line), offset + 500)),
        )
        return Place.in_line(
            self.name,
            line + 1,
            column + 1,
            *(document.text[start:end].decode("utf-8", "replace") for start, end in spans),
        )

    def line(self, op: Op) -> int:
        return self.place(op.start).line if self.original else op.line

    def with_own_lines(self, report: Any) -> Any:
        """A report about the compiled module, with the lines of the input program."""

        @functools.cache
        def own(line: int) -> int:
            start = self.document.lines.start_of(line - 1)
            head = self.document.text[start : start + 400]
            return self.place(start + len(head) - len(head.lstrip())).line

        def visit(value: Any, is_line: bool) -> Any:
            if isinstance(value, dict):
                return {key: visit(item, key in _LINE_KEYS) for key, item in value.items()}
            if isinstance(value, list):
                return [visit(item, is_line) for item in value]
            return own(value) if is_line and isinstance(value, int) else value

        return visit(report, False) if self.original else report

    def refuse_errors(self, is_thorough: bool = True) -> None:
        """Without `is_thorough`, only what the scanner found counts, which costs nothing."""
        from dispatchlens_analyses.checking import first_error

        problems = self.program.chunk.problems
        if problems:
            raise Error(problems[0].message, self.place(problems[0].start))
        if is_thorough and not self.original and (finding := first_error(self.program.chunk)):
            raise Error(
                finding.message, self.place(finding.span[0]), [self.place(op.start) for op, _ in finding.related]
            )

    @contextlib.contextmanager
    def placing_errors(self) -> Iterator[None]:
        try:
            yield
        except ProgramError as error:
            raise Error(
                error.message,
                self.place(error.op.name_span[0]) if error.op else None,
                [self.place(op.name_span[0]) for op in error.related],
            ) from None
        except MalformedError as error:
            raise Error(f"{self.name}: {error}") from None


def open_source(
    name: str | Path, settings: Settings, chunk: int | None = None, note: Callable[[str], None] | None = None
) -> Source:
    return Source.of_text("<stdin>" if name == "-" else str(name), read_text(str(name), settings), chunk, note)
