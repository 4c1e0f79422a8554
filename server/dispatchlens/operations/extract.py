"""`extract`: a reproducer of one dispatch, with the operands and results that it had in a real call."""

import os

import msgspec

from dispatchlens.errors import UsageError
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.execution import execute, job_for, prepare_call
from dispatchlens.workspace.files import npy_bytes
from dispatchlens.workspace.selections import Selection
from dispatchlens.workspace.workspace import Workspace
from dispatchlens_analyses.model.dispatchables import dispatchables
from dispatchlens_hal.protocol import requests
from dispatchlens_hal.protocol.common import Data
from dispatchlens_hal.protocol.runs import REPRODUCER_NAME, Reproducer


class ExtractRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Asks for the reproducer of the one selected site."""

    call: CallSpec = CallSpec()
    selection: Selection = Selection()


class ExtractReport(msgspec.Struct, frozen=True, kw_only=True):
    """The files of a reproducer."""

    data: Data
    """Whether the operands come from a run on the user's data."""
    files: list[str]
    """The names of the files, with the module first."""


class Extraction(msgspec.Struct, frozen=True, kw_only=True):
    """A reproducer, ready to be written."""

    export: str
    data: Data
    files: dict[str, bytes]

    def report(self) -> ExtractReport:
        return ExtractReport(data=self.data, files=list(self.files))


def extract(workspace: Workspace, request: ExtractRequest) -> Extraction:
    """Returns the reproducer of a site. Raises `UsageError` unless exactly one is selected."""
    call = prepare_call(workspace, request.call, request.selection)
    count = sum(call.includes(dispatchable.op) for dispatchable in dispatchables(call.source.program))
    if count != 1:
        raise UsageError(f"a reproducer is of one dispatch, and {count} are selected; choose one by its line or name")
    origin = os.path.basename(call.source.name)
    reproducer = execute(workspace, requests.OperandsRequest(job=job_for(call), origin=origin))
    if reproducer.data is Data.SYNTHETIC:
        workspace.note("the operands come from a run on synthetic data")
    return Extraction(export=reproducer.export, data=reproducer.data, files=reproducer_files(reproducer))


def reproducer_files(reproducer: Reproducer) -> dict[str, bytes]:
    """Returns the content of each file of a reproducer by its name, with the module first."""
    arrays = {name: npy_bytes(array) for name, array in reproducer.arrays.items()}
    return {REPRODUCER_NAME: reproducer.text, **arrays}
