"""Captures tensors as a comparison computes them, each with the values of its partner in the reference."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_hal.drift.differences import Scale, relative_error, scale_of, with_signedness_of
from dispatchlens_hal.drift.following import Follower
from dispatchlens_hal.drift.layouts import Layout, View
from dispatchlens_hal.drift.recordings import values_of
from dispatchlens_hal.measure.capturing import Capturer, write_elements
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.arrays import NumpyArray
from dispatchlens_hal.protocol.captures import Capture, CapturedTensor, Counterpart
from dispatchlens_hal.protocol.common import finite_or_text
from dispatchlens_hal.protocol.drifts import Recording
from dispatchlens_hal.protocol.requests import CaptureRequest, RecordRequest


def capture_beside(context: RunContext, request: CaptureRequest, reference: Recording) -> Capture:
    follower = Follower(context, RecordRequest(job=request.job, folder=request.folder, on_iree=request.on_iree))
    capturer = Capturer(context, request, follower.device)
    with follower.device.listening(follower):
        captured = capturer.captured_call()
    execution = request.execution - capturer.executions_at_load
    partners = {
        partner.output: partner
        for partner in request.partners
        if partner.site == request.site and partner.execution == execution
    }

    def with_counterparts() -> Iterator[CapturedTensor]:
        for tensor in captured.tensors:
            if tensor.role == "output" and (partner := partners.get(tensor.number)):
                layout = Layout(View(*partner.our_view), View(*partner.their_view))
                read_as = replace(tensor, is_unsigned=partner.element.startswith("ui"))
                yield _with_counterpart(read_as, reference, partner.theirs, layout)
            elif tensor.role == "result" and tensor.number < len(reference.results):
                theirs = reference.results[tensor.number]
                read_as = replace(tensor, is_unsigned=reference.tensors[theirs].element.startswith("ui"))
                yield _with_counterpart(read_as, reference, theirs, Layout(*[View.plain(tensor.shape)] * 2))
            else:
                yield tensor

    return replace(captured, tensors=list(with_counterparts()))


def _with_counterpart(tensor: CapturedTensor, reference: Recording, number: int, layout: Layout) -> CapturedTensor:
    """Returns a tensor with the reference's values, unless it was not kept or the two no longer have their sizes."""
    if tensor.path is None or number >= len(reference.tensors):
        return tensor
    stored = np.fromfile(tensor.path, np.uint8).view(numpy_type(tensor.element))
    if tensor.is_unsigned:
        stored = with_signedness_of(np.dtype(f"u{stored.itemsize}"), stored)
    their_stored = values_of(reference, number)
    if their_stored.dtype.kind == "c":
        their_stored = their_stored.view(their_stored.real.dtype)
    if not 0 < stored.size == math.prod(layout.ours.stored) or their_stored.size != math.prod(layout.theirs.stored):
        return tensor
    ours, theirs = layout.ours.read(stored), layout.theirs.read(their_stored)

    our_scale, their_scale = scale_of(ours, theirs), scale_of(theirs, ours)
    is_rescaled = (our_scale, their_scale) != (Scale(), Scale())
    values = (their_scale.applied(theirs) - our_scale.offset) / our_scale.step if is_rescaled else theirs
    element = reference.tensors[number].element.removeprefix("complex<").removesuffix(">")
    path, mask_path = f"{tensor.path}-reference", f"{tensor.path}-mask"
    write_elements(path, _in_stored_order(values, layout.ours))
    is_padded = ours.size < stored.size
    if is_padded:
        write_elements(mask_path, _in_stored_order(np.ones(ours.size, np.uint8), layout.ours))
    made_by = reference.tensors[number].made_by
    counterpart = Counterpart(
        name=made_by.name if made_by else None,
        path=path,
        element="f64" if is_rescaled else element,
        mask_path=mask_path if is_padded else None,
        relative_error=finite_or_text(relative_error(ours, theirs)),
        is_rescaled=is_rescaled,
    )
    return replace(tensor, counterpart=counterpart)


def _in_stored_order(values: NumpyArray, view: View) -> NumpyArray:
    """Undoes `view.read`. Padding gets zeros."""
    padded = np.zeros(view.padded, values.dtype)
    padded[tuple(slice(start, start + size) for start, size in zip(view.start, view.shape))] = values.reshape(
        view.shape
    )
    return padded.reshape([view.stored[axis] for axis in view.axes]).transpose(np.argsort(view.axes))
