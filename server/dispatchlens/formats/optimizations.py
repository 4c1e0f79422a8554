"""The JSON that `optimize` prints, and that `report --optimization` reads."""

from pathlib import Path

import msgspec

from dispatchlens.errors import UsageError
from dispatchlens.formats.json_reports import SCHEMA_VERSION
from dispatchlens.workspace.files import Files
from dispatchlens_analyses.records import decode_line
from dispatchlens_grammar.decoding import to_utf8
from dispatchlens_hal.protocol.optimizations import Optimization

# The flags that the chosen module can have in a file without a digest of its program.
FIRST_VERSION_FLAGS = (
    "--iree-dispatch-creation-enable-aggressive-fusion",
    "--iree-dispatch-creation-enable-fuse-horizontal-contractions",
    "--iree-dispatch-creation-enable-fuse-padding-into-linalg-consumer-ops",
    "--iree-dispatch-creation-enable-split-reduction",
    "--iree-global-opt-enable-qdq-to-integer-math",
    "--iree-global-opt-use-im2col-for-convs",
    "--iree-llvmcpu-enable-ukernels=all",
    "--iree-opt-aggressively-propagate-transposes",
    "--iree-opt-data-tiling",
    "--iree-opt-level=O2",
    "--iree-opt-level=O3",
    "--iree-opt-strip-assertions=false",
)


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
