"""Reads a file of IR as UTF-8 text, whatever form it was saved in."""

import os
import stat
import sys
from typing import BinaryIO

from dispatchlens.errors import UsageError
from dispatchlens.workspace.access import Access
from dispatchlens.workspace.files import Files, reading
from dispatchlens.workspace.importers import stablehlo
from dispatchlens.workspace.iree import run_tool
from dispatchlens.workspace.settings import Settings
from dispatchlens_analyses.errors import ProgramError
from dispatchlens_grammar.decoding import is_plain, to_utf8
from dispatchlens_grammar.text import SIZE_LIMIT, Text, mapped_text

STANDARD_INPUT = "-"

_STANDARD_INPUT_DESCRIPTOR = 0
_BYTECODE_MAGIC = b"ML\xefR"
_MAPPED_FROM = 16 << 20  # A plain file of this size or more is mapped, not read.
_SNIFFED_BYTES = 64 << 10
_BLOCK_BYTES = 1 << 20
_TEXT_PROOF_BYTES = 4096  # Text has no NUL among its first bytes.


def shown_name(name: str) -> str:
    """Returns what messages call the file of this name."""
    return "<stdin>" if name == STANDARD_INPUT else name


def read_content(name: str, files: Files, may_map: bool = True) -> Text:
    """Returns the bytes of a program's file, or of standard input. Raises `UsageError` if unreadable or too large.

    A large file is mapped, unless `may_map` is off. A mapped text changes with its file.
    """
    with reading(name):
        if name == STANDARD_INPUT:
            files.protect(_STANDARD_INPUT_DESCRIPTOR)
            return _read_stream(sys.stdin.buffer, name)
        files.note(name)
        if (unsaved := files.unsaved_texts.get(os.path.realpath(name))) is not None:
            return unsaved
        with open(name, "rb") as file:
            return _read_file(file, name, may_map)


def as_text(name: str, content: Text, settings: Settings, access: Access) -> Text:
    """Returns the content of a file as UTF-8. Bytecode is printed by IREE."""
    if not isinstance(content, bytes):
        return content  # Only plain text is mapped.
    _refuse_if_too_large(len(content), name)
    if artifact := stablehlo.artifact_in(content):
        kind = f"a portable artifact of StableHLO {stablehlo.version_of(artifact)}"
        return _printed(f"{name} is {kind}", artifact, settings, access, "--mlir-print-debuginfo")
    if content.startswith(_BYTECODE_MAGIC):
        return _printed(f"{name} is MLIR bytecode", content, settings, access)
    text = to_utf8(content)
    if b"\0" in text[:_TEXT_PROOF_BYTES]:
        raise UsageError(f"{name} is not MLIR: it holds binary data")
    return text


def _read_file(file: BinaryIO, name: str, may_map: bool) -> Text:
    status = os.fstat(file.fileno())
    if not stat.S_ISREG(status.st_mode):
        return _read_stream(file, name)
    _refuse_if_too_large(status.st_size, name)
    if may_map and status.st_size >= _MAPPED_FROM:
        mapped = mapped_text(file)
        if is_plain(mapped[:_SNIFFED_BYTES]):
            return mapped
    return file.read()


def _read_stream(stream: BinaryIO, name: str) -> bytes:
    """Reads a pipe or a device, whose size is not known beforehand and may be endless."""
    blocks = [stream.read(_BLOCK_BYTES)]
    if not blocks[0].strip(b"\0"):
        return blocks[0]  # It is empty, or a device of zeros, which is refused as binary.
    size = len(blocks[0])
    while block := stream.read(_BLOCK_BYTES):
        blocks.append(block)
        size += len(block)
        _refuse_if_too_large(size, name)
    return b"".join(blocks)


def _refuse_if_too_large(size: int, name: str) -> None:
    if size > SIZE_LIMIT:
        advice = "print it with --mlir-elide-elementsattrs-if-larger=64"
        raise UsageError(f"{name} is larger than the limit of 2 GiB; {advice}")


def _printed(what_it_is: str, bytecode: bytes, settings: Settings, access: Access, *flags: str) -> bytes:
    try:
        return run_tool(access, settings, "iree-opt", "--allow-unregistered-dialect", *flags, "-", stdin=bytecode)
    except ProgramError as error:
        raise UsageError(f"{what_it_is}: {error.message}", remedy=error.remedy) from None
