"""Keeps a command from writing over a file that it reads, by any spelling or link."""

import itertools
import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from dispatchlens.cli.printing import STANDARD_OUTPUT
from dispatchlens.errors import UsageError
from dispatchlens.workspace.files import refuse_overwriting, write_folder
from dispatchlens.workspace.reading import STANDARD_INPUT
from dispatchlens.workspace.settings import file_of_input, split_scope
from dispatchlens.workspace.settings_files import nearest_file, settings_above
from dispatchlens.workspace.sources import is_onnx_file

_READ_PATHS = ("file", "baseline", "imported", "capture", "against", "optimization")
_READ_SPECS = ("input", "expected_output")
_WRITTEN_PATHS = ("output", "save", "perfetto")


def refuse_lossy_outputs(options: Namespace, may_replace_file: bool) -> None:
    """Raises `UsageError` if the flags name one file as an input and an output, or as two outputs.

    With `may_replace_file`, the command's FILE may be its output.
    """
    outputs = list(_named_outputs(options))
    if not outputs:
        return
    resolved = [os.path.realpath(path) for path in outputs if os.path.isfile(path) or not os.path.exists(path)]
    for path, count in Counter(resolved).items():
        if count > 1:
            raise UsageError(f"{path} is named for {count} outputs, and would keep only the last")
    is_replaceable = may_replace_file and not is_onnx_file(options.file)
    inputs = [path for path in _named_inputs(options) if not (is_replaceable and path == options.file)]
    refuse_overwriting(outputs, inputs)


def write_new_folder(options: Namespace, files: Mapping[str, bytes], folder: Path | None = None) -> list[Path]:
    """Writes files into a folder, by default the one that `--output` names, unless any of them is an input."""
    folder = folder or Path(options.output)
    refuse_overwriting([str(folder / name) for name in files], _named_inputs(options))
    return write_folder(folder, files)


def _named_outputs(options: Namespace) -> Iterator[str]:
    for name in _WRITTEN_PATHS:
        value = getattr(options, name, None)
        if isinstance(value, list):
            yield from (spec[1:] for spec in value if spec.startswith("@"))
        elif value and value != STANDARD_OUTPUT:
            yield value


def _named_inputs(options: Namespace) -> list[str]:
    """Returns the files that the flags name as inputs, and those that the settings do, trusted or not."""
    paths = [getattr(options, name, None) for name in _READ_PATHS]
    specs = [spec for name in _READ_SPECS for spec in getattr(options, name, None) or ()]
    parameters = [spec for name in ("parameters", "against_parameters") for spec in getattr(options, name, None) or ()]

    paths += getattr(options, "files", ())
    file = getattr(options, "file", None)
    beside = None if file is None or file == STANDARD_INPUT else Path(file)
    if settings_file := nearest_file(beside):
        settings, _ = settings_above(beside, is_trusted=True)
        paths.append(str(settings_file))
        specs += itertools.chain.from_iterable(settings.inputs.values())
        parameters += settings.parameters
    paths += map(file_of_input, specs)
    paths += (path for _, path in map(split_scope, parameters))
    return [path for path in paths if path]
