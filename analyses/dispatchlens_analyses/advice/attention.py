"""Advice on attention that is left as two matmuls and a softmax, with all its scores in memory."""

from collections.abc import Iterator, Mapping, Sequence

from dispatchlens_analyses.advice.evidence import Advice, Subject
from dispatchlens_analyses.effects.costs import cost_of
from dispatchlens_analyses.effects.data_flow import data_flow
from dispatchlens_analyses.host.commands import Command, Dispatch
from dispatchlens_analyses.model.kinds import WorkKind, kind_of
from dispatchlens_analyses.symbolic.sizes import typical
from dispatchlens_analyses.units import byte_size, counted

_MOST_STEPS = 3  # A scale, a mask or a conversion may stand between a matmul and the softmax.


def attention_unfused(subject: Subject) -> Iterator[Advice]:
    flow = data_flow(subject.program, subject.run)
    softmaxes = [
        command
        for command in flow.producers
        if _is_of_kind(command, WorkKind.SOFTMAX)
        and _leads_to_matmul(command, flow.producers)
        and _leads_to_matmul(command, flow.consumers)
    ]
    if not softmaxes:
        return
    size = max((cost_of(command).bytes for command in softmaxes), key=lambda size: typical(size) or 0)
    yield subject.saving_memory(
        "attention-unfused",
        f"Attention is left as matmul, softmax and matmul at {counted(len(softmaxes), 'place')}, "
        f"which hold {byte_size(size)} of scores.",
        "Export it as scaled_dot_product_attention, which becomes one iree_linalg_ext.attention.",
        softmaxes,
        size,
    )


def _is_of_kind(command: Command, kind: WorkKind) -> bool:
    return isinstance(command, Dispatch) and kind_of(command.export) is kind


def _leads_to_matmul(start: Command, neighbours: Mapping[Command, Sequence[Command]]) -> bool:
    reached = {start}
    for _ in range(_MOST_STEPS):
        reached = {neighbour for command in reached for neighbour in neighbours[command]}
        if any(_is_of_kind(command, WorkKind.MATMUL) for command in reached):
            return True
    return False
