"""What the tensor viewer is told of a tensor's file, against numpy, and how much of the disk it keeps."""

import numpy as np
import pytest

from dispatchlens.lsp.tensor_store import TensorStore
from dispatchlens.operations import tensor_slices
from dispatchlens.operations.tensor_slices import NAN, PADDING, TOP_LEVEL, TensorReader
from dispatchlens.wording.tensors import tensor_listing
from dispatchlens_grammar.values.scalars import numpy_type
from dispatchlens_hal.drift.capturing import _with_counterpart
from dispatchlens_hal.drift.layouts import Layout, View
from dispatchlens_hal.drift.recordings import add_tensor, new_recording
from dispatchlens_hal.measure.capturing import write_elements
from dispatchlens_hal.protocol.captures import CapturedTensor
from dispatchlens_hal.protocol.drifts import RecordedTensor


def captured(folder, array, element):
    write_elements(path := str(folder / "tensor"), array)
    return CapturedTensor(
        role="output", number=0, op_offset=None, label=None, shape=array.shape, element=element, path=path
    )


@pytest.mark.parametrize(
    "element", ["f64", "f32", "f16", "bf16", "f8E4M3FN", "f4E2M1FN", "i1", "i4", "i8", "ui8", "i64"]
)
@pytest.mark.parametrize("shape", [(), (7,), (3, 1, 5, 4), (2, 0)])
def test_figures_and_numbers_of_every_type_and_rank(element, shape, tmp_path, monkeypatch):
    monkeypatch.setattr(tensor_slices, "_PIECE_ELEMENTS", 16)
    array = np.asarray(np.random.default_rng(0).uniform(0 if element == "ui8" else -5, 5, shape)).astype(
        numpy_type(element)
    )
    exact = array.astype(np.float64)
    reader = TensorReader(captured(tmp_path, array, element), "values", is_unsigned=False)
    figures = reader.figures
    assert (figures.count, figures.zero) == (exact.size, np.count_nonzero(exact == 0))
    assert bool(list(tensor_listing(reader))) == bool(exact.size)
    if exact.size:
        assert (figures.min, figures.max, figures.mean) == pytest.approx((exact.min(), exact.max(), exact.mean()))
        assert sum(reader.histogram(False).counts) == sum(reader.histogram(True).counts) == exact.size
        last = [size - 1 for size in shape]
        plane = exact[-1, -1] if exact.ndim > 2 else np.atleast_2d(exact)
        assert reader.numbers(reader.usual_axes, last, (9, 9), False).values == plane.tolist()


def test_a_large_slice_is_sent_in_cells_that_lose_no_nan_and_no_outlier(tmp_path):
    array = np.random.default_rng(0).normal(size=(700, 2, 600)).astype(np.float32)
    array[699, 1, 301], array[5, 1, 7], array[0, 0, 0] = np.nan, -50, np.nan
    reader = TensorReader(captured(tmp_path, array, "f32"), "values", is_unsigned=False)
    heat_map = reader.heat_map((2, 0), (0, 1, 0), False)
    levels = np.frombuffer(heat_map.levels, np.uint8).reshape(heat_map.rows, heat_map.columns)
    assert levels.shape == (200, 234)
    assert np.argwhere(levels == NAN).tolist() == [[301 // 3, 699 // 3]]
    assert np.argwhere(levels == 0).tolist() == [[7 // 3, 5 // 3]]
    counts, edges = reader.histogram(False)
    assert counts == np.histogram(array[np.isfinite(array)], edges)[0].tolist()


def test_extreme_values_keep_their_digits_and_their_scale(tmp_path):
    def reader_of(values, element, is_unsigned=False):
        return TensorReader(captured(tmp_path, np.array(values, numpy_type(element)), element), "values", is_unsigned)

    def row_of(reader, is_logarithmic=False):
        return reader.numbers((None, 0), [0], (1, 9), is_logarithmic)

    assert row_of(reader_of([2**62 + 1, -1], "i64")).values == [[2**62 + 1, -1]]
    assert row_of(reader_of([-1], "i64", is_unsigned=True)).values == [[2**64 - 1]]
    assert row_of(reader_of([-1, -8, 7], "i4", is_unsigned=True)).values == [[15, 8, 7]]
    widest = reader_of([-1.7e308, 5e-324, 1.7e308], "f64")
    assert row_of(widest).levels == row_of(widest, True).levels == [[0, TOP_LEVEL // 2, TOP_LEVEL]]
    assert reader_of([-3e38, -3e38, 1, 2], "f32").has_wide_range
    assert not reader_of([-3, 0, 1, 2], "f32").has_wide_range


def test_the_difference_from_a_reference_that_is_transposed_and_not_padded(tmp_path):
    theirs = np.arange(6, dtype=np.float32).reshape(2, 3)
    ours = np.pad(theirs.T + 0.5, ((0, 1), (0, 0)))
    recording = new_recording(tmp_path)
    add_tensor(recording, RecordedTensor(line=1, offset=0, shape=(2, 3), element="f32", operands=[]), theirs)
    layout = Layout(View((4, 2), (1, 0), (2, 4), (0, 0), (2, 3)), View.plain((2, 3)))
    reader = TensorReader(_with_counterpart(captured(tmp_path, ours, "f32"), recording, 0, layout), "difference", False)
    numbers = reader.numbers((0, 1), [0, 0], (9, 9), False)
    assert numbers.values == [[0.5, 0.5]] * 3 + [[None, None]]
    assert numbers.levels[-1] == [PADDING, PADDING]
    assert (reader.figures.count, reader.figures.zero) == (6, 0)


def test_the_store_removes_what_was_used_longest_ago(tmp_path):
    store = TensorStore(lambda: tmp_path, most_bytes=250)
    for key, size in (("a", 100), ("b", 100), ("c", 100)):
        store.get("a")
        (folder := store.new_folder()).joinpath("tensor").write_bytes(bytes(size))
        store.keep(key, key, folder)
    assert [store.get(key) for key in "abc"] == ["a", None, "c"]
    assert len(list(tmp_path.iterdir())) == 2
