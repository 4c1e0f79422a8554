"""Compares a call with a framework's, and finds the stage at which a fault came in."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from dispatchlens.errors import Error
from dispatchlens.workspace.calls import CallSpec
from dispatchlens.workspace.execution import execute, job_for
from dispatchlens.workspace.frameworks import Model, model_of
from dispatchlens.workspace.iree import iree_tools
from dispatchlens.workspace.sides import Side, side_for_model
from dispatchlens.workspace.sources import Source
from dispatchlens_grammar.document import Document
from dispatchlens_hal.iree.tools import IreeTools
from dispatchlens_hal.protocol import requests
from dispatchlens_hal.protocol.drifts import Blame, Drift, Recording, Stage
from dispatchlens_hal.protocol.findings import VerifyResult
from dispatchlens_hal.protocol.jobs import Input

# They take the place of the user's flags, and turn off what IREE can leave out on its way to the flow phase.
_UNOPTIMISED = (
    "--iree-opt-level=O0",
    "--iree-opt-const-eval=false",
    "--iree-opt-const-expr-hoisting=false",
    "--iree-dispatch-creation-fuse-multi-use=false",
    "--iree-input-demote-f64-to-f32=false",
)
_SAME_FAULT = 0.5  # A fault is still there if the results keep this share of their error.


class Verdict(NamedTuple):
    """The stage at fault, if that is known, and the sentences that give the evidence."""

    stage: Stage | None
    evidence: str


class ModelRun(NamedTuple):
    """A model, and what its framework computed from some inputs. The recordings are kept in `folder`."""

    model: Model
    inputs: Sequence[Input]
    recording: Recording
    folder: Path

    @classmethod
    def of(cls, model: Model, inputs: Sequence[Input], folder: Path, side: Side) -> "ModelRun":
        workspace = side.workspace
        workspace.note(f"running {model.name} on {model.framework.name}")
        return cls(model, inputs, model.record(inputs, folder, workspace.access, workspace.settings), folder)

    def compared_with(self, side: Side, on_iree: IreeTools | None = None) -> Drift:
        """Returns how a call on the same inputs compares."""
        program = side.call.source.program
        nodes = {site.op.start: node for site in program.sites if (node := program.node_of(site.op))}
        request = requests.DriftRequest(
            job=job_for(side.call), reference=self.recording, site_nodes=nodes, folder=str(self.folder), on_iree=on_iree
        )
        return execute(side.workspace, request)


def verified_on_iree(side: Side, offset: int | None = None, starts_with_sites: bool = True) -> VerifyResult:
    """Compares IREE's generated code with our device: for the whole call, or for the site at an offset."""
    call = side.call if offset is None else dataclasses.replace(side.call, sites=frozenset({offset}))
    tools = iree_tools(side.workspace.settings)
    request = requests.VerifyRequest(job=job_for(call), tools=tools, starts_with_sites=starts_with_sites)
    return execute(side.workspace, request)


def stage_of(side: Side, run: ModelRun, drift: Drift, blame: Blame) -> Verdict:
    """Returns where a fault came in that our device shows at a site."""
    try:
        result = verified_on_iree(side, blame.offset)
    except Error:
        result = None
    if result and result.culprit and result.culprit.side == "ours":
        text = "Our own fast kernel is at fault, since IREE's code and our plain kernel both give another result"
        return Verdict("device", f"{text}. This is a bug in Dispatch Lens.")
    stage, evidence = _stage_before_codegen(side, run, drift, blame)
    if result and result.verification.agreed:
        return Verdict(stage, f"{evidence} IREE's generated code for the site agrees with our CPU HAL.")
    return Verdict(stage, evidence)


def _stage_before_codegen(side: Side, run: ModelRun, drift: Drift, blame: Blame) -> Verdict:
    workspace, reference = side.workspace, run.model.name
    name = workspace.file.name
    if not workspace.file.is_input_program:
        text = f"{name} is either another program than {reference}, or was changed by its import or its compilation"
        return Verdict(None, f"{text}. To tell which, give the model or the input program that it was compiled from.")
    own = None if workspace.settings.parameters else model_of(workspace.file)
    try:
        if own and not os.path.samefile(own.name, reference):
            from_itself = ModelRun.of(own, run.inputs, run.folder, side).compared_with(side).blame
            if from_itself is None or from_itself.offset != blame.offset:
                text = f"{name} is simply another model than {reference}"
                return Verdict("program", f"{text}: this site computes what {own.framework.name} does for {name}.")
        unoptimised = run.compared_with(_unoptimised(side, run.inputs))
    except Error as error:
        return Verdict(None, f"The stage at fault is not known, since a further run failed: {error.message}.")

    without = "at the flow phase, with IREE's optimisations off and none of your flags"
    keeps_error = float(unoptimised.result_error) >= _SAME_FAULT * float(drift.result_error)
    if unoptimised.blame is None or not (unoptimised.blame.reference_node == blame.reference_node or keeps_error):
        text = "IREE's compilation up to the stream phase is at fault"
        return Verdict("compilation", f"{text}, since the difference is gone {without}.")
    if own:
        text = "The import is at fault, which takes in IREE's lowering of the model's ops"
        return Verdict("import", f"{text}: the difference is already there {without}.")
    text = f"As it is written, {name} is another program than {reference}, or a wrong import of it"
    return Verdict("program", f"{text}: the difference is already there {without}.")


def _unoptimised(side: Side, inputs: Sequence[Input]) -> Side:
    """Returns the same call of an input program, compiled no further and no more cleverly than our device needs."""
    file = side.workspace.file
    side.workspace.note(f"compiling {file.name} again without optimisations, to find the stage at fault")
    settings = replace(side.workspace.settings, iree_compile_flags=_UNOPTIMISED)
    workspace = dataclasses.replace(side.workspace, settings=settings)
    workspace.compiled = Source(file.name, Document(workspace.at_phase("flow")), 0, file)
    return side_for_model(workspace, CallSpec(function=side.call.function_name, inputs=tuple(inputs))).side
