"""Answers the tensor viewer's requests for slices."""

import asyncio
import functools

import msgspec
import numpy as np

from dispatchlens.errors import Error
from dispatchlens.lsp.fingerprints import program_digest
from dispatchlens.lsp.messages import read_message
from dispatchlens.lsp.server import LensServer, response_error
from dispatchlens.lsp.snapshots import Snapshot
from dispatchlens.lsp.tensor_messages import TENSOR_SLICE, Bar, NumberTable, SliceParams, SlicePictures, TensorSlice
from dispatchlens.lsp.tensor_store import TensorView
from dispatchlens.operations.tensor_slices import TensorReader
from dispatchlens.wording.tensors import exact_text, figures_text, number_text
from dispatchlens_analyses.model.program import program_of

_NUMBERS_SHOWN = (10, 7)  # Rows and columns.
_SCALE_LABELS = 5
_LABEL_DIGITS = 3


def register(server: LensServer) -> None:
    server.on(TENSOR_SLICE, _tensor_slice)


async def _tensor_slice(server: LensServer, json_params: object) -> object:
    try:
        params = read_message(json_params, SliceParams, TENSOR_SLICE)
        view = server.tensors.get(params.view)
        if not isinstance(view, TensorView):
            raise Error("these tensors are no longer kept; run again to see them")
        document = server.documents.get(params.uri)
        is_current = document is not None and await document.query(functools.partial(_is_current, view))
        return msgspec.to_builtins(await asyncio.to_thread(_slice, view, params, is_old=not is_current))
    except OSError as error:
        raise response_error(Error(f"the tensor's file cannot be read: {error.strerror}; run again")) from None
    except Error as error:
        raise response_error(error) from None


def _is_current(view: TensorView, snapshot: Snapshot) -> bool:
    chunks = snapshot.content.chunks
    has_program = view.chunk < len(chunks) and program_digest(program_of(chunks[view.chunk])) == view.program_digest
    return has_program and snapshot.environment.matches(view.basis)


def _slice(view: TensorView, params: SliceParams, is_old: bool) -> TensorSlice:
    reader = view.reader(params.tensor, params.shown, params.is_unsigned)
    is_logarithmic = reader.has_wide_range if params.is_logarithmic is None else params.is_logarithmic
    return TensorSlice(
        summary=figures_text(reader.figures),
        figures=reader.figures,
        is_unsigned=reader.is_unsigned,
        is_logarithmic=is_logarithmic,
        pictures=_pictures(reader, params, is_logarithmic) if reader.figures.count else None,
        is_old=is_old,
    )


def _pictures(reader: TensorReader, params: SliceParams, is_logarithmic: bool) -> SlicePictures:
    axes = params.axes or reader.usual_axes
    index = tuple(reader.place_of_interest) if params.index is None else params.index
    reader.require_place(axes, index)
    corner = tuple(0 if axis in axes else at for axis, at in enumerate(index))  # It is the same all over a slice.
    scale = reader.colour_scale(is_logarithmic)
    numbers = reader.numbers(axes, index, _NUMBERS_SHOWN, is_logarithmic)
    ((element,),) = reader.numbers(axes, index, (1, 1), is_logarithmic).values
    counts, edges = reader.histogram(is_logarithmic)
    edge_texts = [number_text(edge, _LABEL_DIGITS) for edge in edges]
    steps = scale.values_at(np.linspace(0, 1, _SCALE_LABELS)).tolist() if scale.high > scale.low else []
    return SlicePictures(
        axes=axes,
        index=index,
        element=exact_text(element, reader.element) or "padding",
        heat_map=reader.heat_map(axes, corner, is_logarithmic),
        is_diverging=scale.low == -scale.high,
        scale_labels=[number_text(value, _LABEL_DIGITS) for value in steps],
        numbers=NumberTable(
            rows=numbers.rows,
            columns=numbers.columns,
            texts=[["" if value is None else number_text(value, 5) for value in row] for row in numbers.values],
            levels=numbers.levels,
        ),
        histogram=[
            Bar(count=count, low=low, high=high) for count, low, high in zip(counts, edge_texts, edge_texts[1:])
        ],
    )
