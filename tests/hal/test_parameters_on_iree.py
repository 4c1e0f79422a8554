"""IREE's tools get the same weights from the user's files as our device reads."""

import json
import struct

import numpy as np
import pytest

from dispatchlens_analyses.rewrites.devices import compile_flags
from dispatchlens_hal.measure.iree_device import parameter_flags
from dispatchlens_hal.protocol.jobs import ParameterFile
from tests.support import compiled, iree_results, our_results, program

THREE_SCOPES = """
util.global private @a = #stream.parameter.named<"encoder"::"w"> : tensor<4xf32>
util.global private @b = #stream.parameter.named<"decoder"::"w"> : tensor<4xf32>
util.global private @c = #stream.parameter.named<"bias"> : tensor<4xf32>
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %a = util.global.load @a : tensor<4xf32>
  %b = util.global.load @b : tensor<4xf32>
  %c = util.global.load @c : tensor<4xf32>
  %0 = arith.addf %x, %a : tensor<4xf32>
  %1 = arith.addf %x, %b : tensor<4xf32>
  %2 = arith.addf %x, %c : tensor<4xf32>
  return %0, %1, %2 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}
"""


def weights(path, **values):
    table = {
        key: {"dtype": "F32", "shape": [4], "data_offsets": [16 * place, 16 * place + 16]}
        for place, key in enumerate(values)
    }
    header = json.dumps(table).encode().ljust(248)
    data = np.repeat(np.array(list(values.values()), np.float32), 4)
    path.write_bytes(struct.pack("<Q", len(header)) + header + data.tobytes())
    return str(path)


@pytest.mark.parametrize("phase", ["flow", "stream"])
def test_an_unscoped_file_serves_every_scope_after_the_files_of_that_scope(tmp_path, phase):
    files = (
        ParameterFile("", weights(tmp_path / "step=1.safetensors", w=1)),
        ParameterFile("", weights(tmp_path / "no-suffix", w=2, bias=3)),
        ParameterFile("decoder", weights(tmp_path / "decoder.safetensors", w=4)),
    )
    text = compiled(THREE_SCOPES, phase)
    inputs = [np.zeros(4, np.float32)]
    flags = parameter_flags(program(text), files, tmp_path)
    on_iree = iree_results(text, inputs, 3, compile_flags(program(text)), run_flags=flags)
    for results in (our_results(text, inputs, parameters=files), on_iree):
        assert [result[0] for result in results] == [1, 4, 3]
