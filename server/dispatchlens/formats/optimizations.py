"""The JSON that `optimize` prints, and that `report --optimization` reads."""

from pathlib import Path

import msgspec

from dispatchlens.errors import UsageError
from dispatchlens.formats.json_reports import SCHEMA_VERSION
from dispatchlens.workspace.files import Files
from dispatchlens_analyses.records import decode_line
from dispatchlens_grammar.decoding import to_utf8
from dispatchlens_hal.protocol.optimizations import Optimization


class _Header(msgspec.Struct):
    schema: int = SCHEMA_VERSION


def read_optimization(path: Path, files: Files) -> Optimization:
    """Returns the optimization in a file. Raises `UsageError` if it is none, or is from a later release."""
    text = to_utf8(files.read(path))
    try:
        version = msgspec.json.decode(text, type=_Header).schema
        if version > SCHEMA_VERSION:
            raise UsageError(f"{path} has version {version}, and this release reads version {SCHEMA_VERSION}")
        return msgspec.json.decode(text, type=Optimization, dec_hook=decode_line)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is not what `dispatchlens optimize --format json` prints: {error}") from None
