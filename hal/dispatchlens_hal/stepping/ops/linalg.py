"""linalg and iree_linalg_ext. All but a few run through the lowering that our compiler has for them."""

from collections.abc import Mapping, Sequence

import numpy as np

import dispatchlens_analyses.kernels.lone_ops  # noqa: F401 (registers the lowerings)
from dispatchlens_analyses.kernels.builder import LOWERINGS
from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.attributes import DYNAMIC, as_int, as_list
from dispatchlens_hal.stepping.accesses import assign, both, contents, gather, scatter, within_sizes, writable
from dispatchlens_hal.stepping.frames import Frame
from dispatchlens_hal.stepping.memory import Value, View, tensor_of
from dispatchlens_hal.stepping.ops.affine import delinearized
from dispatchlens_hal.stepping.ops.tensor import is_same_memory
from dispatchlens_hal.stepping.reading import PREPARATIONS, OpReader, Step, steps
from dispatchlens_hal.stepping.structured import lowered
from dispatchlens_hal.stepping.values import Array, Data, Index, as_index, counters, index_data, where, widened

_LOWERED_DIALECTS = ("arith.", "math.", "complex.", "linalg.", "iree_linalg_ext.", "tensor.")
_OTHER_LOWERED_OPS = ("util.align", "iree_tensor_ext.bitcast", "iree_vector_ext.arg_compare")

for _name in LOWERINGS:
    if _name.startswith(_LOWERED_DIALECTS) or _name in _OTHER_LOWERED_OPS:
        PREPARATIONS.setdefault(_name, lowered)


def stored(frame: Frame, op: OpReader, target: View, data: Data) -> View:
    """Returns an output with all of its elements replaced."""
    data = data.moved(lambda array: np.broadcast_to(array, (*target.shape, array.shape[-1])))
    if target.is_tensor:
        return tensor_of(data, target.sizes)
    assign(frame, op.source_op, target, data)
    return target


@steps("linalg.fill", "linalg.copy")
def copy(op: OpReader) -> Step:
    """Is a shortcut for the two ops that tiled code has most of."""
    if op.type("input").element != op.type("output").element:
        return lowered(op)
    source, target = op.view.one("input"), op.view.one("output")

    def compute(frame: Frame) -> View:
        value, view = frame[source], frame.view(target)
        if isinstance(value, Data):
            return stored(frame, op, view, value)
        value = frame.view(source)
        if value.shape != view.shape:
            raise MalformedError("its input and its output differ in shape")
        if (value.is_tensor and view.is_tensor and not (value.is_shared or value.is_scattered_to)) or is_same_memory(
            value, view
        ):
            return value
        return stored(frame, op, view, contents(frame, op.source_op, value))

    return op.gives(compute)


@steps("iree_linalg_ext.map_store")
def map_store(op: OpReader) -> Step:
    """Runs the region with an instance for each element of the source."""
    source, target = op.view.one("source"), op.view.one("target")
    body = op.body()

    def compute(frame: Frame) -> View:
        value = frame[source]
        data = value if isinstance(value, Data) else contents(frame, op.source_op, frame.view(source))
        view = frame.view(target)
        result = view if view.is_scattered_to else writable(frame, op.source_op, view)
        is_present = within_sizes(value.sizes) if isinstance(value, View) else None
        shape = (*data.shape, frame.count)
        *indices, parents = np.nonzero(np.broadcast_to(True if is_present is None else is_present, shape))
        if parents.size:
            inner = Frame(frame.run, frame.instances.taken(parents), (frame, parents))
            *places, is_stored = (_scalar(frame, op, each) for each in body(inner, list(map(index_data, indices))))
            elements = data.moved(lambda array: widened(array, frame.count)[(*indices, parents)])
            scatter(inner, op.source_op, result.taken(parents), list(map(as_index, places)), elements, is_stored)
        return result

    return op.gives(compute)


def _scalar(frame: Frame, op: OpReader, value: Value) -> Array:
    if not isinstance(value, Data):
        raise MalformedError("its region should yield scalars")
    frame.run.report_use(op.source_op, value.origins, "takes an index from")
    return value.values


def _settings_of(op: OpReader) -> Mapping[str, Sequence[str]]:
    """Returns the lists of an `im2col`, by the names and in the spelling of its custom form."""
    view = op.view
    if not view.is_generic:
        settings = {name: as_list(text) for name, _, text in (each.partition("=") for each in view.all("setting"))}
        if "output_sizes" not in settings:
            raise MalformedError("this spelling of it is not supported")
        return settings
    operands = list(view.all("output_size"))
    sizes = [
        [operands.pop(0) if as_int(size) == DYNAMIC else size for size in as_list(group)]
        for group in as_list(view.require("static_output_sizes"))
    ]
    return {
        **{name: view.listed(name) for name in view.attributes},
        **{name.removeprefix("static_"): items for name, items in view.fields.items() if "_pad_" in name},
        "offsets": view.all("static_offset"),
        "output_sizes": [f"[{', '.join(group)}]" for group in sizes],
    }


class _ImageToColumns:
    """`im2col`, whose output holds the window of the input that each position of a convolution reads."""

    def __init__(self, op: OpReader) -> None:
        self._op = op
        settings = _settings_of(op)

        def integers(name: str) -> list[int]:
            return list(map(as_int, settings.get(name, ())))

        self._strides, self._dilations = integers("strides"), integers("dilations")
        self._batch_axes, self._window_axes = integers("batch_pos"), integers("m_pos")
        self._depth_axes, self._depth_order = integers("k_pos"), integers("input_k_perm")
        self._output_order = integers("output_perm")
        self._sizes = [op.indices_in(as_list(text)) for text in settings["output_sizes"]]
        self._offsets, self._input_low, self._output_low, self._output_high = (
            op.indices_in(settings.get(name, ()))
            for name in ("offsets", "input_pad_low", "output_pad_low", "output_pad_high")
        )

    def __call__(self, frame: Frame) -> View:
        op = self._op
        image, output = frame.view(op.view.one("input")), frame.view(op.view.one("output"))
        positions = counters(output.shape)
        indices = self._image_indices(frame, positions, len(image.sizes))
        mask = within_sizes(output.sizes)
        padding = op.view.optional("padding")
        if padding is None:
            return stored(frame, op, output, gather(frame, op.source_op, image, indices, mask))
        for index, size in zip(indices, image.sizes):
            mask = both(mask, np.atleast_1d((index >= 0) & (index < size)))
        for position, size, low, high in zip(
            positions, output.sizes, self._output_low(frame), self._output_high(frame)
        ):
            mask = both(mask, (position >= low) & (position < size - high))
        assert mask is not None
        data = gather(frame, op.source_op, image, indices, mask)
        return stored(frame, op, output, where(mask, data, frame.data(padding)))

    def _image_indices(self, frame: Frame, positions: list[Array], rank: int) -> list[Index]:
        coordinates: list[Index] = []  # Of the batch, of the window, and then within the window.
        for canonical, (offset, sizes) in enumerate(zip(self._offsets(frame), self._sizes)):
            coordinates += delinearized(offset + positions[self._output_order.index(canonical)], sizes(frame))
        batch_count, window_count = len(self._batch_axes), len(self._window_axes)
        depth = coordinates[batch_count + window_count :]
        other_axes = [axis for axis in range(rank) if axis not in self._batch_axes]
        within = {axis: depth[self._depth_order.index(position)] for position, axis in enumerate(other_axes)}
        indices = dict(zip(self._batch_axes, coordinates))
        indices.update(zip(self._depth_axes, (within[axis] for axis in other_axes if axis not in self._window_axes)))
        offsets = [within[axis] for axis in other_axes if axis in self._window_axes]
        for n, axis in enumerate(self._window_axes):
            indices[axis] = coordinates[batch_count + n] * self._strides[n] + offsets[n] * self._dilations[n]
        if len(indices) != rank:
            raise MalformedError("its positions do not name each axis of its input")
        return [indices[axis] - low for axis, low in enumerate(self._input_low(frame) or [0] * rank)]


@steps("iree_linalg_ext.im2col")
def image_to_columns(op: OpReader) -> Step:
    return op.gives(_ImageToColumns(op))
