"""Keeps a document's results in the disk cache, so that they outlast a close and a restart.

A restored result is shown, like any other, only while its digests match. The entry is for one release on one machine.
"""

import asyncio
import contextlib
import dataclasses
import functools
import platform
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

import msgspec

from dispatchlens import __version__
from dispatchlens.formats.saved_profiles import SavedProfile
from dispatchlens.lsp.compilations import Compilation
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.measurements import Measurement
from dispatchlens.lsp.renamed_files import former_name, note_name, renamed
from dispatchlens.lsp.results import Basis, Comparison, Result, Results
from dispatchlens.lsp.revisions import Revision
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens_analyses.model.program import program_of
from dispatchlens_analyses.records import decode_line, encode_subclass
from dispatchlens_grammar.document import Document
from dispatchlens_grammar.text import Text
from dispatchlens_native.cache import cache_folder, digest, read_entry, trim, write_entry

_GROUP = "results"
_VERSION = "3"
_GROUP_LIMIT_BYTES = 128 << 20


class _StoredResult(msgspec.Struct, frozen=True, array_like=True):
    basis: Basis
    chunk: int
    measurements: list[Measurement]
    taken: datetime
    comparison: Comparison | None


class _StoredDocument(msgspec.Struct, frozen=True, kw_only=True):
    text_digest: str
    site_offsets: list[int]
    """In a text that has changed, a site is found again by its position among the sites."""
    inputs: dict[str, tuple[str, ...]]
    results: list[_StoredResult]
    last_profile: SavedProfile | None
    baseline: SavedProfile | None
    compilation: Compilation | None


class _Restored(NamedTuple):
    inputs: dict[str, tuple[str, ...]]
    results: Results
    compilation: Compilation | None


def storing_query(document: OpenDocument) -> Callable[[Snapshot], None]:
    """Returns the query that replaces the stored results by those that a document has now."""
    return functools.partial(_store, _key(document.name), document.remembered_inputs, document.compilation)


def _store(key: str, inputs: dict[str, tuple[str, ...]], compilation: Compilation | None, snapshot: Snapshot) -> None:
    results = snapshot.results
    if snapshot.path is None or not (results.by_offset or inputs or compilation or read_entry(_GROUP, key)):
        return
    stored = _StoredDocument(
        text_digest=digest(snapshot.text[:]),
        site_offsets=_site_offsets(snapshot.content),
        inputs=inputs,
        results=[
            _StoredResult(result.basis, result.chunk, list(result.measurements), result.taken, result.comparison)
            for result in results.items
            if result.measurements
        ],
        last_profile=results.last_profile,
        baseline=results.baseline,
        compilation=compilation,
    )
    with contextlib.suppress(UnicodeEncodeError, OverflowError):  # Like a full disk, that only loses the copy.
        write_entry(_GROUP, key, msgspec.msgpack.encode(stored, enc_hook=encode_subclass))
    trim(_GROUP, _GROUP_LIMIT_BYTES)
    if snapshot.path.exists():
        note_name(str(snapshot.path), str(snapshot.path))


async def restore_results(document: OpenDocument, text: Text, revision: Revision) -> None:
    """Gives a document the results that it had before, under this name or another. It had `text` at `revision`."""
    restored = await asyncio.to_thread(_load, document.name, text)
    if restored is None:
        return
    for name, specs in restored.inputs.items():
        document.remember_inputs(name, specs)
    document.compilation, document.compiled_path = restored.compilation, None
    results = functools.reduce(Results.after, revision.changes_until(document.revision), restored.results)
    # A file that is renamed may have been opened, and verified, under its new name already.
    document.results = dataclasses.replace(results, items=[*document.results.cleared().items, *results.items])


def _load(new_name: str, text: Text) -> _Restored | None:
    names = filter(None, (former_name(new_name), new_name))
    entries = [(name, stored) for name in names if (stored := _read(name))]
    if not entries:
        return None
    text_digest = digest(text[:])
    old_name, stored = max(entries, key=lambda entry: entry[1].text_digest == text_digest)
    compilation = stored.compilation
    results = [
        Result(
            result.basis,
            result.chunk,
            result.measurements,
            result.taken,
            is_restored=True,
            comparison=result.comparison,
        )
        for result in stored.results
    ]
    if old_name != new_name:
        results = [dataclasses.replace(result, basis=renamed(result.basis, old_name, new_name)) for result in results]
        if compilation:
            compilation = msgspec.structs.replace(compilation, basis=renamed(compilation.basis, old_name, new_name))
    if stored.text_digest != text_digest:
        new_offsets = dict(zip(stored.site_offsets, _site_offsets(Document(text))))
        results = [result.moved(new_offsets.get) for result in results]
    return _Restored(stored.inputs, Results(results, stored.last_profile, stored.baseline), compilation)


def _read(name: str) -> _StoredDocument | None:
    try:
        return msgspec.msgpack.decode(read_entry(_GROUP, _key(name)) or b"", type=_StoredDocument, dec_hook=decode_line)
    except msgspec.DecodeError:
        return None


def has_stored_results(name: str) -> bool:
    return (cache_folder() / _GROUP / _key(name)).exists()


def _site_offsets(parsed: Document) -> list[int]:
    return [site.op.name_span.start for chunk in parsed.chunks for site in program_of(chunk).sites]


def _key(name: str) -> str:
    return digest(name, _VERSION, __version__, platform.node())
