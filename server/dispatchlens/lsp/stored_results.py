"""Keeps a document's results in the disk cache, so that they outlast a close and a restart.

A restored result is shown, like any other, only while its digests match. The entry is for one release on one machine.
"""

import contextlib
import platform
from collections.abc import Callable
from datetime import datetime

import msgspec

from dispatchlens import __version__
from dispatchlens.formats.saved_profiles import SavedProfile
from dispatchlens.lsp.compilations import Compilation
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.measurements import Measurement
from dispatchlens.lsp.results import Basis, Result, Results
from dispatchlens_analyses.model.program import program_of
from dispatchlens_analyses.records import decode_line, encode_subclass
from dispatchlens_native.cache import digest, read_entry, trim, write_entry

_GROUP = "results"
_VERSION = "2"
_GROUP_LIMIT_BYTES = 128 << 20


class _StoredResult(msgspec.Struct, frozen=True, array_like=True):
    basis: Basis
    chunk: int
    measurements: list[Measurement]
    taken: datetime


class _StoredDocument(msgspec.Struct, frozen=True, kw_only=True):
    text_digest: str
    site_offsets: list[int]
    """In a text that has changed, a site is found again by its position among the sites."""
    inputs: dict[str, tuple[str, ...]]
    results: list[_StoredResult]
    last_profile: SavedProfile | None
    baseline: SavedProfile | None
    compilation: Compilation | None


def store_results(document: OpenDocument) -> None:
    """Replaces the stored results by those that a document has now."""
    results = document.results
    has_results = results.by_offset or document.remembered_inputs or document.compilation
    if document.path is None or not (has_results or read_entry(_GROUP, _key(document))):
        return
    stored = _StoredDocument(
        text_digest=document.text_digest,
        site_offsets=_site_offsets(document),
        inputs=document.remembered_inputs,
        results=[
            _StoredResult(result.basis, result.chunk, list(result.measurements), result.taken)
            for result in results.items
            if result.measurements
        ],
        last_profile=results.last_profile,
        baseline=results.baseline,
        compilation=document.compilation,
    )
    with contextlib.suppress(UnicodeEncodeError, OverflowError):  # Like a full disk, that only loses the copy.
        write_entry(_GROUP, _key(document), msgspec.msgpack.encode(stored, enc_hook=encode_subclass))
    trim(_GROUP, _GROUP_LIMIT_BYTES)


def restore_results(document: OpenDocument) -> None:
    """Gives a document that has just been opened the results that it had before."""
    content = read_entry(_GROUP, _key(document)) if document.path else None
    if content is None:
        return
    try:
        stored = msgspec.msgpack.decode(content, type=_StoredDocument, dec_hook=decode_line)
    except msgspec.DecodeError:
        return
    for name, specs in stored.inputs.items():
        document.remember_inputs(name, specs)
    document.keep_compilation(stored.compilation)
    results = [
        Result(result.basis, result.chunk, result.measurements, result.taken, is_restored=True)
        for result in stored.results
    ]
    if stored.text_digest != document.text_digest:
        new_offset: Callable[[int], int | None] = dict(zip(stored.site_offsets, _site_offsets(document))).get
        results = [result.moved(new_offset) for result in results]
    document.results = Results(results, stored.last_profile, stored.baseline)


def _site_offsets(document: OpenDocument) -> list[int]:
    return [site.op.name_span.start for chunk in document.parsed.chunks for site in program_of(chunk).sites]


def _key(document: OpenDocument) -> str:
    return digest(document.name, _VERSION, __version__, platform.node())
