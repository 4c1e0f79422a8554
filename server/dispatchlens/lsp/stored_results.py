"""Keeps a document's results in the disk cache, so that they outlast a close and a restart.

A restored measurement is shown, like any other, only while its fingerprint matches. The entry is for one release on one
machine, and is dropped whole if a file that a run read has changed.
"""

import contextlib
import platform

import msgspec

from dispatchlens import __version__
from dispatchlens.formats.saved_profiles import SavedProfile
from dispatchlens.lsp.compilations import Compilation
from dispatchlens.lsp.documents import OpenDocument
from dispatchlens.lsp.fingerprints import marked_offset
from dispatchlens.lsp.measurements import Fingerprint, Mark, Measurement, Message, RelatedMark
from dispatchlens.workspace.iree import iree_tools
from dispatchlens.workspace.settings import Settings, file_of_input, split_scope
from dispatchlens_analyses.model.program import program_of
from dispatchlens_analyses.records import decode_line, encode_subclass
from dispatchlens_hal.iree_tools import IreeError
from dispatchlens_hal.protocol.jobs import FileStamp, file_stamp
from dispatchlens_native.cache import digest, read_entry, trim, write_entry

_GROUP = "results"
_VERSION = "1"
_GROUP_LIMIT_BYTES = 128 << 20


class _StoredPlace(msgspec.Struct, frozen=True, array_like=True):
    offset: int
    site_number: int | None
    """Finds a site again in a text that has changed elsewhere."""


class _StoredMeasurement(msgspec.Struct, frozen=True, array_like=True):
    place: _StoredPlace
    fingerprint: Fingerprint
    message: Message
    related: list[tuple[_StoredPlace, str]]


class _StoredResults(msgspec.Struct, frozen=True, kw_only=True):
    text_digest: str
    inputs: dict[str, tuple[str, ...]]
    file_stamps: dict[str, FileStamp | None]
    measurements: list[_StoredMeasurement]
    last_profile: SavedProfile | None
    baseline: SavedProfile | None
    compilation: Compilation | None


def note_files_read(document: OpenDocument, settings: Settings) -> None:
    """Notes the inputs, the weights and the compiler of a run."""
    paths = [file_of_input(spec) for specs in settings.inputs.values() for spec in specs]
    paths += (path for _, path in map(split_scope, settings.parameters))
    with contextlib.suppress(IreeError):
        paths.append(iree_tools(settings).find("iree-compile"))
    forget_if_files_changed(document)
    document.measurements.file_stamps |= {path: file_stamp(path) for path in paths if path}


def forget_if_files_changed(document: OpenDocument) -> bool:
    """Drops a document's measurements if a file that they depend on has changed, and returns whether it did."""
    has_changed = _has_changed(document.measurements.file_stamps)
    if has_changed:
        document.measurements.forget_measurements()
    return has_changed


def store_results(document: OpenDocument) -> None:
    """Replaces the stored results by those that a document has now."""
    store = document.measurements
    has_results = store.items or document.remembered_inputs or document.compilation
    if document.path is None or not (has_results or read_entry(_GROUP, _key(document))):
        return
    site_numbers = {offset: number for number, offset in enumerate(_site_offsets(document))}

    def stored_place(mark: Mark) -> _StoredPlace:
        assert mark.offset is not None
        return _StoredPlace(mark.offset, site_numbers.get(mark.offset))

    measurements = []
    for measurement in store.items:
        related = [(stored_place(mark), text) for mark, text in measurement.related if mark.offset is not None]
        place = stored_place(measurement.mark)
        measurements.append(_StoredMeasurement(place, measurement.fingerprint, _dated(measurement), related))
    results = _StoredResults(
        text_digest=digest(document.text[:]),
        inputs=document.remembered_inputs,
        file_stamps=store.file_stamps,
        measurements=measurements,
        last_profile=store.last_profile,
        baseline=store.baseline,
        compilation=document.compilation,
    )
    with contextlib.suppress(UnicodeEncodeError, OverflowError):  # Like a full disk, that only loses the copy.
        write_entry(_GROUP, _key(document), msgspec.msgpack.encode(results, enc_hook=encode_subclass))
    trim(_GROUP, _GROUP_LIMIT_BYTES)


def restore_results(document: OpenDocument) -> None:
    """Gives a document that has just been opened the results that it had before."""
    content = read_entry(_GROUP, _key(document)) if document.path else None
    if content is None:
        return
    try:
        results = msgspec.msgpack.decode(content, type=_StoredResults, dec_hook=decode_line)
    except msgspec.DecodeError:
        return
    for name, specs in results.inputs.items():
        document.remember_inputs(name, specs)
    store = document.measurements
    store.last_profile = results.last_profile
    store.baseline = results.baseline
    if not _has_changed(results.file_stamps):
        store.file_stamps = results.file_stamps
        document.keep_compilation(results.compilation)
        _restore_measurements(document, results)


def _restore_measurements(document: OpenDocument, results: _StoredResults) -> None:
    store = document.measurements
    is_same_text = results.text_digest == digest(document.text[:])
    site_offsets = {} if is_same_text else dict(enumerate(_site_offsets(document)))

    def restored_mark(place: _StoredPlace) -> Mark | None:
        if is_same_text:
            return store.new_mark(place.offset)
        return store.new_mark(site_offsets[place.site_number]) if place.site_number in site_offsets else None

    for stored in results.measurements:
        if mark := restored_mark(stored.place):
            related = [RelatedMark(other, text) for place, text in stored.related if (other := restored_mark(place))]
            measurement = Measurement(mark, stored.fingerprint, stored.message, related, taken=None)
            store.put(mark.offset, [*store.at(mark.offset), measurement])


def _dated(measurement: Measurement) -> Message:
    message = measurement.message
    if measurement.taken is None:
        return message
    return message._replace(text=f"{message.text} · measured {measurement.taken:%Y-%m-%d %H:%M}")


def _has_changed(stamps: dict[str, FileStamp | None]) -> bool:
    return any(file_stamp(path) != stamp for path, stamp in stamps.items())


def _site_offsets(document: OpenDocument) -> list[int]:
    return [marked_offset(site.op) for chunk in document.parsed.chunks for site in program_of(chunk).sites]


def _key(document: OpenDocument) -> str:
    return digest(document.name, _VERSION, __version__, platform.node())
