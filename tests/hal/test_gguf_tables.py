"""The table of a .gguf file is read as the gguf package reads it."""

import gguf
import numpy as np
import pytest

from dispatchlens_analyses.errors import InputError
from dispatchlens_hal.device.parameters import read_archive


@pytest.fixture
def path(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "weights.gguf", "llama")
    writer.add_custom_alignment(128)
    writer.add_token_list([f"token {number}" for number in range(50)])
    writer.add_token_scores([0.5] * 50)
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_tensor("halves", np.arange(6, dtype=np.float16).reshape(2, 3))
    blocks = gguf.quantize(np.arange(64, dtype=np.float32).reshape(2, 32), gguf.GGMLQuantizationType.Q8_0)
    writer.add_tensor("blocks", blocks, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        write()
    return tmp_path / "weights.gguf"


def test_tensors_are_found_after_any_metadata(path):
    ours = {name: parameter.read().tobytes() for name, parameter in read_archive(path).items()}
    assert ours == {tensor.name: tensor.data.tobytes() for tensor in gguf.GGUFReader(path).tensors}


def test_a_file_that_is_cut_short_is_refused(path):
    whole = path.read_bytes()
    for length in range(4, len(whole) - 128, 37):
        (short := path.with_name(f"{length}.gguf")).write_bytes(whole[:length])
        with pytest.raises(InputError, match="is not a sound"):
            read_archive(short)
