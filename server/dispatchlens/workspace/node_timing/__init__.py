"""Has ONNX Runtime time an ONNX model, in a process of its own."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from dispatchlens.errors import Error
from dispatchlens.workspace.access import Access, temporary_folder
from dispatchlens.workspace.calls import ResolvedCall
from dispatchlens.workspace.files import npz_bytes
from dispatchlens.workspace.importers import ImportedModel
from dispatchlens.workspace.inputs import element_named
from dispatchlens.workspace.node_timing.messages import NodeTimes, TimingRequest
from dispatchlens_analyses.remedies import Remedy, Setting
from dispatchlens_hal.protocol.jobs import Input, RunSettings

if TYPE_CHECKING:
    import numpy as np


def time_nodes(call: ResolvedCall, model: ImportedModel, inputs: Sequence[Input], access: Access) -> NodeTimes:
    """Returns the times of a call and of each kernel. Raises `Error` if ONNX Runtime cannot run the model."""
    if importlib.util.find_spec("onnxruntime") is None:
        raise Error("ONNX Runtime is not installed: pip install onnxruntime")
    settings = call.settings
    limits = RunSettings(settings.threads, settings.memory_limit)
    with temporary_folder() as folder:
        request = TimingRequest(
            model_path=os.path.abspath(call.source.name),
            inputs_path=str(folder / "inputs.npz"),
            folder=str(folder),
            threads=limits.thread_count,
            memory_bytes=limits.memory_bytes,
            sizes={name: int(size) for name, _, size in (entry.rpartition("=") for entry in settings.dims)},
        )
        Path(request.inputs_path).write_bytes(npz_bytes(_arrays_of(model, inputs)))
        command = [sys.executable, "-P", "-m", f"{__name__}.program"]
        try:
            process = access.processes.run(command, msgspec.json.encode(request), settings.timeout)
        except subprocess.TimeoutExpired:
            message = f"ONNX Runtime was stopped at the time limit of {settings.timeout:g} s"
            raise Error(message, remedy=Remedy(Setting.TIMEOUT)) from None
    if process.returncode != 0:
        last_line = process.stderr.decode("utf-8", "replace").strip().rpartition("\n")[2]
        raise Error(f"ONNX Runtime failed: {last_line or 'it crashed'}")
    return msgspec.json.decode(process.stdout, type=NodeTimes)


def _arrays_of(model: ImportedModel, inputs: Sequence[Input]) -> dict[str, "np.ndarray"]:
    """Returns the inputs by name and in the model's own types. Synthetic ones get the seeds that our device uses."""
    import numpy as np

    from dispatchlens_grammar.values.scalars import numpy_type
    from dispatchlens_hal.synthetic import fill_synthetic

    arrays = {}
    seed = 0
    for value, argument in zip(model.inputs, inputs):
        array = np.empty(argument.shape, numpy_type(argument.element))
        if argument.values is None:
            seed += 1
            fill_synthetic(array.reshape(-1).view(np.uint8), argument.element, argument.shape, seed, is_weight=False)
        else:
            array.reshape(-1)[:] = argument.values.reshape(-1)
        arrays[value.name] = array.astype(bool if value.dtype == "bool" else numpy_type(element_named(value.dtype)))
    return arrays
