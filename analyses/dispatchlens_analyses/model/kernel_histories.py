"""The versions of each kernel in a pass log, and the program that calls them."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dispatchlens_analyses.model.dump_headers import DumpHeader, header_of
from dispatchlens_analyses.model.executables import Export, exports_of, is_target_code
from dispatchlens_analyses.model.pass_logs import export_as_of
from dispatchlens_analyses.model.program import Program, program_of
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.tree import Chunk, Op

_KERNEL_MARK = b"hal.interface.binding.subspan"
_SITE_MARK = b"stream.cmd.dispatch"
_MARKS_OF_LATER_PHASES = (b"hal.command_buffer.dispatch", b"hal.executable.binary")


@dataclass(eq=False)
class Version:
    """A kernel as one dump has it."""

    dump: Chunk
    number: int
    """Of the dump, from 1."""
    export: Export

    @property
    def is_translated(self) -> bool:
        return self.export.function is not None and is_target_code(self.export.function)

    @functools.cached_property
    def text(self) -> str:
        """All that decides what the kernel computes. It is equal for two dumps between which that did not change."""
        parts = dict.fromkeys(filter(None, (self.export.op, *self.export.dumped_parts)))
        return " ".join(word for part in parts for word in expanded(part).split())


class Log:
    """The dumps from the first that has a kernel with its HAL interface up to the last before the host code's turn."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.dumps: dict[Chunk, int] = {}  # With their numbers.
        self.earlier_dumps: list[Chunk] = []
        for number, chunk in enumerate(document.chunks, 1):
            if chunk.title is None or chunk.complaint:
                continue
            if self.dumps and any(self._has(chunk, mark) for mark in _MARKS_OF_LATER_PHASES):
                break
            if self.dumps or has_kernel(chunk):
                self.dumps[chunk] = number
            else:
                self.earlier_dumps.append(chunk)
        self.first_version = functools.cache(self._first_version)

    @functools.cached_property
    def names(self) -> list[str]:
        """The names of the kernels."""
        programs = [self.host] if self.host else (program_of(dump) for dump in self.dumps if not dump.problems)
        return list(dict.fromkeys(export.name for program in programs for export in _exports(program)))

    @functools.cached_property
    def host(self) -> Program | None:
        """The whole program, with each kernel as its first dump has it. A log need not have one."""
        for dump in (*self.dumps, *reversed(self.earlier_dumps)):
            if self._has(dump, _SITE_MARK) and not dump.problems and (program := program_of(dump)).executables:
                firsts = ((export, self.first_version(export.name)) for export in _exports(program))
                earlier = {
                    export: replace(export, dumped_parts=first.export.dumped_parts)
                    for export, first in firsts
                    if first and first.dump.start < dump.start
                }
                return Program(dump, earlier) if earlier else program
        return None

    def mentions(self, name: str) -> list[Chunk]:
        """Returns the dumps that may hold a kernel. Finding them needs no scan."""
        spelled = name.encode("latin-1")
        return [dump for dump in self.dumps if self._has(dump, spelled)]

    def version_in(self, dump: Chunk, name: str) -> Version | None:
        """Returns a kernel as of a dump, if that dump holds a part of it."""
        first = self.first_version(name)
        return self._version(dump, first.export) if first and not dump.problems else None

    def header(self, dump: Chunk, name: str) -> DumpHeader:
        """Returns the header that names the pass which made a dump. If its own says "Before", that is the last one."""
        header = header_of(dump)
        earlier = [each for each in self.mentions(name) if each.start < dump.start] if header.is_before else []
        return header_of(earlier[-1]) if earlier else header

    def line_of(self, dump: Chunk) -> int:
        return self.document.lines.line_of(dump.start) + 1

    def _first_version(self, name: str) -> Version | None:
        for dump in self.mentions(name):
            for export in () if dump.problems else _exports(program_of(dump)):
                if export.name == name and (version := self._version(dump, export)):
                    return version
        return None

    def _version(self, dump: Chunk, first: Export) -> Version | None:
        export = export_as_of(dump, first)
        is_held = export.function is not None and export.function.anchor.chunk is dump
        return Version(dump, self.dumps[dump], export) if is_held else None

    def _has(self, dump: Chunk, text: bytes) -> bool:
        return self.document.text.find(text, dump.start, dump.end) >= 0


def has_kernel(dump: Chunk) -> bool:
    """Returns whether a dump has a kernel that is in code generation, and not yet translated. That needs no scan."""
    return dump.document.text.find(_KERNEL_MARK, dump.start, dump.end) >= 0


def expanded(op: Op) -> str:
    """Returns the text of an op such that it needs no aliases."""
    return op.anchor.chunk.expand(op.source.decode("latin-1"))


def _exports(program: Program) -> Iterator[Export]:
    return (export for executable in program.executables for export in exports_of(executable))
