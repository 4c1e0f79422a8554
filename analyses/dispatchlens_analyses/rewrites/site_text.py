"""One dispatch as host code again, on buffers of its own."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from dispatchlens_analyses.host.commands import Dispatch
from dispatchlens_analyses.rewrites.standalone import Constants, affinity_of, block
from dispatchlens_analyses.symbolic.nodes import bounds
from dispatchlens_grammar.values.patterns import symbol_text
from dispatchlens_grammar.values.types import shaped_type

SLOT_ALIGNMENT = 256


class Slots(NamedTuple):
    """Where each binding lies in one buffer. Bindings of the same range share a slot."""

    ranges: tuple[tuple[int, int], ...]
    size: int


def slots_of(dispatch: Dispatch) -> Slots:
    offsets, size = {}, 0
    for place in (bound.range.placed for bound in dispatch.bindings):
        if place not in offsets:
            offsets[place] = size
            size += -(-bounds(place.length)[0] // SLOT_ALIGNMENT) * SLOT_ALIGNMENT
    return Slots(
        tuple((offsets[bound.range.placed], bounds(bound.range.length)[0]) for bound in dispatch.bindings),
        max(size, SLOT_ALIGNMENT),
    )


def on_device(dispatch: Dispatch) -> str:
    affinity = affinity_of(dispatch.op)
    return f" on({affinity})" if affinity else ""


def reference_of(dispatch: Dispatch) -> str:
    """Sites of the first releases leave the variant out, and so must ours."""
    assert dispatch.export
    view, path = dispatch.op.view_or_none, dispatch.export.path
    stated = view.listed("entry_points") if view else ()
    return symbol_text(path[0], path[-1]) if stated and stated[0].count("::") == 1 else symbol_text(*path)


def _workload(dispatch: Dispatch, constant: Constants) -> str:
    return f"[{', '.join(map(constant, dispatch.workload))}]" if dispatch.workload else ""


def stream_dispatch(dispatch: Dispatch, buffer: str, buffer_type: str, constant: Constants) -> str:
    names, kinds = (
        ", ".join(each)
        for each in ([constant(*each) for each in dispatch.constants], [kind for _, kind in dispatch.constants])
    )
    pairs = zip(dispatch.bindings, slots_of(dispatch).ranges)
    bindings = ",\n".join(
        f"{bound.access} {buffer}[{constant(offset)} for {constant(length)}] : {buffer_type}"
        for bound, (offset, length) in pairs
    )
    ordinals = dispatch.op.view.attribute("hal.interface.bindings")
    operands = f"({names} : {kinds})" if names else ""
    opening = f"stream.cmd.dispatch {reference_of(dispatch)}{_workload(dispatch, constant)}{operands}"
    return block(opening, [bindings], f" attributes {{hal.interface.bindings = {ordinals}}}" if ordinals else "")


class FlowTensor(NamedTuple):
    stated: str  # The type at the site.
    static: str  # With numbers for its dynamic sizes.
    dynamic: Sequence[int]

    def sized(self, constant: Constants) -> str:
        return self.stated + (f"{{{', '.join(map(constant, self.dynamic))}}}" if self.dynamic else "")


def flow_tensors(dispatch: Dispatch) -> tuple[list[FlowTensor], list[FlowTensor]]:
    """Those of the operands, and those of the results."""
    view, sizes = dispatch.op.view, [bounds(size)[0] for size in dispatch.dimensions]

    def described(kinds: Sequence[str]) -> list[FlowTensor]:
        tensors = []
        for kind in kinds:
            if shaped := shaped_type(kind):
                own = [sizes.pop(0) for _ in range(shaped.dynamic_count)]
                left = iter(own)
                tensors.append(
                    FlowTensor(
                        kind, re.sub(r"\?", lambda _: str(next(left)), kind, count=len(own)) if own else kind, own
                    )
                )
        return tensors

    return described(view.all("operand_type")), described(view.result_types)


def flow_dispatch(dispatch: Dispatch, tensors: Sequence[str], constant: Constants) -> tuple[list[str], list[str]]:
    """Takes and gives values of the static types. Returns the lines, and the names of the results."""
    view, (operands, results) = dispatch.op.view, flow_tensors(dispatch)
    lines, names, kinds, scalars, given = [], [], [], iter(dispatch.constants), iter(zip(tensors, operands))
    for kind in view.all("operand_type"):
        name, tensor = next(given) if shaped_type(kind) else (constant(*next(scalars)), None)
        if tensor and tensor.dynamic:
            lines.append(f"{name}_dynamic = flow.tensor.reshape {name} : {tensor.static} -> {tensor.sized(constant)}")
            name += "_dynamic"
        names.append(name)
        kinds.append(tensor.sized(constant) if tensor else kind)
    ties = [*view.ties, *[None] * len(results)]
    returned = [
        (f"{names[tie]} as " if tie is not None else "") + result.sized(constant) for result, tie in zip(results, ties)
    ]
    made = [f"%result{place}" for place in range(len(results))]
    affinity = view.attribute("stream.affinity")
    site = f"flow.dispatch {reference_of(dispatch)}{_workload(dispatch, constant)}({', '.join(names)})"
    site += f" {{stream.affinity = {affinity}}}" if affinity else ""
    lines.append(f"{', '.join(made)} = {site} : ({', '.join(kinds)}) -> ({', '.join(returned)})")
    for place, result in enumerate(results):
        if result.dynamic:
            lines.append(
                f"{made[place]}_static = flow.tensor.reshape {made[place]} : "
                f"{result.sized(constant)} -> {result.static}"
            )
            made[place] += "_static"
    return lines, made
