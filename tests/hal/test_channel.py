import io
import os
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from dispatchlens_hal.protocol.jobs import Input, Job, LargeFile, RunSettings
from dispatchlens_hal.protocol.requests import AnyRequest, RunRequest
from dispatchlens_hal.worker import channel


def request_with(array):
    return RunRequest(job=Job(text=b"", inputs=(Input(array.shape, "f32", array),)))


def encoded(request):
    stream = io.BytesIO()
    channel.send(stream, request)
    return stream.getvalue()


def received(content):
    return channel.decode(channel.read_frame(io.BytesIO(content)), AnyRequest)


def peak_bytes_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "array",
    [
        np.array(2.5, np.float32),
        np.zeros((0, 3), np.int8),
        np.array([True, False]),
        np.arange(6, dtype=np.complex64),
        np.arange(6).astype(ml_dtypes.bfloat16),
        np.arange(6, dtype=">i4"),
        np.arange(6, dtype=np.float16).reshape(2, 3).T,
        np.arange(6, dtype=np.int32)[::2],
    ],
    ids=["scalar", "empty", "bool", "complex", "bfloat16", "big-endian", "transposed", "strided"],
)
def test_an_array_arrives_with_its_type_shape_and_values(array):
    arrived = received(encoded(request_with(array))).job.inputs[0].values
    assert (arrived.dtype.name, arrived.shape) == (array.dtype.name, array.shape)
    assert arrived.tolist() == array.tolist()
    assert arrived.flags.writeable


def test_values_that_msgpack_cannot_hold_arrive():
    path_that_is_not_utf8 = LargeFile("/models/caf\udce9.mlir", None)
    request = RunRequest(job=Job(text=path_that_is_not_utf8, settings=RunSettings(memory_limit=1 << 70)))
    assert received(encoded(request)) == request


def test_an_array_is_copied_only_out_of_the_pipe():
    array = np.ones(4 << 20, np.float32)
    request = request_with(array)
    content = encoded(request)
    with open(os.devnull, "wb") as sink:
        assert peak_bytes_of(lambda: channel.send(sink, request)) < 0.1 * array.nbytes
    assert array.nbytes <= peak_bytes_of(lambda: received(content)) < 1.1 * array.nbytes


def test_a_message_that_is_cut_short_closes_the_channel():
    with pytest.raises(channel.ChannelClosedError):
        received(encoded(request_with(np.ones(8)))[:-1])
