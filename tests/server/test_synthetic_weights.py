"""`optimize` makes up the parameters that no file has, and every front says so."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from dispatchlens.formats.optimizations import read_optimization
from dispatchlens.wording.optimizations import contents, headline
from dispatchlens.workspace.files import Files
from dispatchlens_analyses.model.program import program_of
from dispatchlens_grammar.document import Document
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.parameters import Parameters
from dispatchlens_hal.optimizing.synthetic_weights import missing_weights, with_synthetic_weights
from dispatchlens_hal.protocol.jobs import Job, ParameterFile, RunSettings
from tests.programs import SCALED_BY_PARAMETER
from tests.support import IREE, compiled

SAID = "checked on synthetic weights only"
THREE_TYPES = """util.global private @matrix = #flow.parameter.named<"model"::"matrix"> : tensor<3x300xf16>
util.global private @counts = #flow.parameter.named<"other"::"counts"> : tensor<5xi32>
util.global private @given = #flow.parameter.named<"model"::"given"> : tensor<5xi32>
func.func @main(%x: tensor<3x300xf16>) -> tensor<3x300xf16> {
  %matrix = util.global.load @matrix : tensor<3x300xf16>
  %y = arith.mulf %x, %matrix : tensor<3x300xf16>
  return %y : tensor<3x300xf16>
}
func.func @count() -> tensor<5xi32> {
  %counts = util.global.load @counts : tensor<5xi32>
  %given = util.global.load @given : tensor<5xi32>
  %sum = arith.addi %counts, %given : tensor<5xi32>
  return %sum : tensor<5xi32>
}"""


@pytest.mark.parametrize(
    "memory", ["unified", "discrete"]
)  # In discrete memory, parameters are gathered into one buffer.
def test_only_missing_weights_are_made_up_each_in_its_own_type(memory, tmp_path):
    text = compiled(THREE_TYPES, "stream", f"--iree-stream-resource-memory-model={memory}").encode()
    save_file({"given": np.arange(5, dtype=np.int32)}, tmp_path / "given.safetensors")
    given = (ParameterFile("", str(tmp_path / "given.safetensors")),)
    job = Job(text=text, function="main", settings=RunSettings(parameters=given))
    weights = missing_weights(Call(program_of(Document(text).chunks[0]), job), Parameters(given))
    assert sorted(weights) == [("model", "matrix"), ("other", "counts")]

    parameters = Parameters(with_synthetic_weights(job, weights, tmp_path).settings.parameters)
    assert parameters.find("model", "given").read().view(np.int32).tolist() == [0, 1, 2, 3, 4]
    assert set(parameters.find("other", "counts").read().view(np.int32)) <= {0, 1}
    matrix = parameters.find("model", "matrix").read().view(np.float16)
    assert matrix.size == 900 and 0.5 <= matrix.min() < 0.6 and 0.9 < matrix.max() <= 1


@pytest.mark.asyncio(loop_scope="module")
async def test_the_lens_tunes_on_synthetic_weights_and_the_module_takes_real_ones(edit, client, tmp_path):
    buffer = edit(compiled(SCALED_BY_PARAMETER, "stream"), "model.mlir")
    (arguments,) = (await buffer.actions(buffer.line("util.func public @main")))["Optimize"].arguments
    answer = await buffer.execute("optimize", **{**arguments, "budget": 0.1, "embed": "all"})
    assert (answer["data"], answer["synthetic"]) == ("synthetic", ["inputs", "weights"])
    (choice,) = await buffer.coded("optimization", 1)
    assert SAID in choice.message
    assert SAID in client.messages[-1].message and "dispatchlens.parameters" in client.messages[-1].message
    assert "Its outputs equal" in client.messages[-1].message or "relative error" in client.messages[-1].message

    folder = tmp_path / "model.dispatchlens" / "optimized"
    assert client.shown_documents[-1].uri == (folder / "trials.txt").as_uri()
    assert SAID in (folder / "trials.txt").read_text()
    assert {path.suffix for path in folder.iterdir()} == {".vmfb", ".txt", ".mlir", ".o", ".sh"}
    (tmp_path / "saved.json").write_text(json.dumps(answer))
    saved = read_optimization(tmp_path / "saved.json", Files())
    assert "synthetic inputs and weights" in headline(saved) and SAID in " ".join(contents(saved))

    save_file({"scale": np.arange(8, dtype=np.float32)}, tmp_path / "real.safetensors")
    flags = (f"--module={folder / 'model.vmfb'}", f"--parameters=model={tmp_path / 'real.safetensors'}")
    printed = IREE.run("iree-run-module", *flags, "--device=local-sync", "--function=main", "--input=8xf32=2")
    assert b"8xf32=0 2 4 6 8 10 12 14" in printed
