"""A fused graph computes what its dispatches do. `NETWORKS=60` is the long run."""

import dataclasses
import itertools
import os
from collections import Counter

import numpy as np
import pytest

from dispatchlens.workspace.importers.onnx.program import import_model
from dispatchlens_analyses.kernels.ir import Loop, Nest, Store
from dispatchlens_analyses.symbolic.nodes import symbol, variable
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.compiler.target import KIB, Caches, host_target
from dispatchlens_hal.device.arguments import Call
from dispatchlens_hal.device.device import Device, DeviceOptions
from dispatchlens_hal.device.instance import Instance
from dispatchlens_hal.graph.arenas import arena_of
from dispatchlens_hal.graph.graphs import Task, Tensor
from dispatchlens_hal.graph.passes import GraphOptions
from dispatchlens_hal.protocol.jobs import ParameterFile
from dispatchlens_hal.protocol.requests import OptimizeRequest
from tests.generated_networks import Network, generate
from tests.support import IREE, assert_close, compiled, job, perform, program, small_integers

SEEDS = range(int(os.environ["NETWORKS"])) if "NETWORKS" in os.environ else [2]
# In so small a cache, the tensors of a test are worth tiling.
SMALL_CACHE = dataclasses.replace(host_target(2), caches=Caches(l2_bytes=64 * KIB))


def job_of(network, folder):
    model = import_model(network.save(folder / "model.onnx"), str(folder / "weights.irpa"), {})
    files = (ParameterFile("model", model.weights_path),) if model.weights_path else ()
    return job(compiled(model.text), list(network.feeds.values()), function="main", parameters=files, threads=2)


def run_as_graphs(work):
    """Returns the results of a job, and the steps of its graphs."""
    device = Device(
        DeviceOptions(work.settings, keeps_weights=True, graphs=GraphOptions(), target=SMALL_CACHE), KernelLibrary()
    )
    call = Call(program(work.text), work)
    instance = Instance(call.program, device)
    instance.prepare(call)
    results = [result.values for result in instance.typed_results(call.function, instance.call(call))]
    return results, [step for graph in dict.fromkeys(device.graph_launcher.graphs.values()) for step in graph.steps]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_network_of_every_layer_gives_what_onnx_runtime_does(seed, tmp_path):
    network = generate(seed)
    (result,), steps = run_as_graphs(job_of(network, tmp_path))
    assert steps
    assert_close(result, network.runtime_results()[0], rtol=1e-4, atol=1e-4)


def test_a_chain_of_layers_is_channels_last_tiled_and_never_copied_to_be_padded(tmp_path):
    layers = [
        Network.convolution,
        Network.depthwise,
        Network.residual,
        Network.attention,
    ]
    network = Network(3, layers, side=(12, 50), strides=[1])
    work = job_of(network, tmp_path)
    (result,), steps = run_as_graphs(work)
    assert_close(result, network.runtime_results()[0], rtol=1e-4, atol=1e-4)
    module = program(work.text)
    sites = {site.op.start: site.symbol for site in module.sites}
    assert not any("memcpy" in sites.get(step.commands[0].start, "") for step in steps)
    tiled = [step.kernel.kernel.statements[0] for step in steps if isinstance(step.kernel.kernel.statements[0], Loop)]
    assert max(len(loop.body) for loop in tiled) >= 3  # The two products of attention, and the softmax between them.
    padded = {span.shape for step in steps for span in step.kernel.kernel.spans if 50 < max(span.shape) < 56}
    assert network.images[1].channels in {shape[-1] for shape in padded}


def test_a_depthwise_convolution_is_channels_last_though_no_neighbour_asks_for_that(tmp_path):
    network = Network(0, [Network.activation, Network.depthwise, Network.whole_norm], side=(10, 14), strides=[1])
    (result,), steps = run_as_graphs(job_of(network, tmp_path))
    assert_close(result, network.runtime_results()[0], rtol=1e-4, atol=1e-4)
    padded = {span.shape for step in steps for span in step.kernel.kernel.spans if {16, 18} & set(span.shape)}
    assert {shape[-1] for shape in padded} == {network.images[1].channels}


def test_layers_that_differ_only_in_a_scale_share_one_kernel(tmp_path):
    network = Network(0, [Network.concatenation, *[Network.scaled_mixing] * 5])
    (result,), steps = run_as_graphs(job_of(network, tmp_path))
    assert_close(result, network.runtime_results()[0], rtol=1e-4, atol=1e-4)
    ((_, uses),) = Counter(step.kernel for step in steps).most_common(1)
    assert uses >= 3  # The first and the last have other layouts.


def test_an_optimised_module_runs_its_graph_at_any_size_and_gives_each_site_its_account(tmp_path):
    layers = [Network.convolution, Network.depthwise, Network.concatenation, *[Network.scaled_mixing] * 3]
    network = Network(1, layers, dynamic=(0, 2, 3))
    work = job_of(network, tmp_path)
    result = perform(OptimizeRequest(job=work, tools=IREE, budget=0.001, embedding="all"))
    optimization = result.optimization
    assert [trial.name for trial in optimization.trials if trial.is_chosen] == ["our graph"]
    assert all(site.chosen == "ours" and (site.graph_ns or site.fused_into) for site in optimization.dispatches)
    assert result.build_files["module.mlir"].count(b"stream.cmd.dispatch @dispatchlens_graphs::@graph0_shim") == 1

    (name,) = network.feeds
    network.feeds[name] = small_integers((3, network.images[0].channels, 1, 17))
    np.save(tmp_path / "in.npy", network.feeds[name])
    (tmp_path / "fast.vmfb").write_bytes(result.binary)
    weights = [f"--parameters=model={file.path}" for file in work.settings.parameters]
    # With one worker, the first workgroup of a driver has to do the other's share too.
    for device in ("local-sync", "local-task"):
        flags = [f"--module={tmp_path}/fast.vmfb", f"--device={device}", "--function=main", *weights]
        IREE.run("iree-run-module", *flags, f"--input=@{tmp_path}/in.npy", f"--output=@{tmp_path}/out.npy")
        assert_close(np.load(tmp_path / "out.npy"), network.runtime_results()[0], rtol=1e-4, atol=1e-4)


CLAMPED_WINDOW = """func.func @main(%x: tensor<?x8xf32>, %start: i64) -> (tensor<8x3xf32>, tensor<?x8xf32>) {
  %first = arith.constant 0 : index
  %rows = tensor.dim %x, %first : tensor<?x8xf32>
  %negated = arith.negf %x : tensor<?x8xf32>
  %from = arith.index_cast %start : i64 to index
  %empty = tensor.empty() : tensor<8x3xf32>
  %window = linalg.generic {indexing_maps = [affine_map<(c, r) -> (c, r)>], iterator_types = ["parallel", "parallel"]}
      outs(%empty : tensor<8x3xf32>) {
  ^bb0(%unused: f32):
    %column = linalg.index 0 : index
    %step = linalg.index 1 : index
    %one = arith.constant 1 : index
    %last = arith.subi %rows, %one : index
    %wanted = arith.addi %from, %step : index
    %below = arith.minsi %wanted, %last : index
    %row = arith.maxsi %below, %first : index
    %value = tensor.extract %negated[%row, %column] : tensor<?x8xf32>
    linalg.yield %value : f32
  } -> tensor<8x3xf32>
  return %window, %negated : tensor<8x3xf32>, tensor<?x8xf32>
}"""


@pytest.mark.parametrize("start", [1, -2, 1 << 40, -(1 << 40)])
def test_an_index_that_is_no_size_keeps_its_sign_and_all_of_its_bits(start):
    x = small_integers((5, 8))
    (result, _), steps = run_as_graphs(job(compiled(CLAMPED_WINDOW), [x, np.array(start, np.int64)]))
    assert steps
    assert_close(result, -x[np.clip(start + np.arange(3), 0, 4)].T)


READ_BACK = """func.func @main(%x: tensor<6x8xf32>) -> tensor<?x8xf32> {
  %first = arith.constant 0 : index
  %empty = tensor.empty() : tensor<6x6xf32>
  %zero = arith.constant 0.0 : f32
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<6x6xf32>) -> tensor<6x6xf32>
  %gram = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                                         affine_map<(m, n, k) -> (m, n)>]
      ins(%x, %x : tensor<6x8xf32>, tensor<6x8xf32>) outs(%zeros : tensor<6x6xf32>) -> tensor<6x6xf32>
  %corner = tensor.extract %gram[%first, %first] : tensor<6x6xf32>
  %whole = arith.fptoui %corner : f32 to i32
  %rows = arith.index_cast %whole : i32 to index
  %part = tensor.extract_slice %x[0, 0] [%rows, 8] [1, 1] : tensor<6x8xf32> to tensor<?x8xf32>
  %result = arith.negf %part : tensor<?x8xf32>
  return %result : tensor<?x8xf32>
}"""


def test_a_submission_whose_result_the_host_reads_back_is_part_of_a_graph():
    x = small_integers((6, 8))
    x[0] = [1, 1, 0, 1, 0, 0, 1, 0]
    work = job(compiled(READ_BACK), [x])
    assert b"stream.cmd.flush" in work.text
    result = perform(OptimizeRequest(job=work, tools=IREE, budget=0.001, embedding="all"))
    assert [trial.status for trial in result.optimization.trials if trial.name == "our graph"] == ["ok"]


def test_tensors_of_different_dynamic_sizes_share_bytes_unless_they_are_alive_together():
    length = symbol("length")
    tensors = [Tensor(length * 256 + 64 * number).view("i8", [length * 256 + 64 * number]) for number in range(9)]
    position = variable(length)
    chain = [
        [Task([Nest([position], [length], [Store(later.load([position]), earlier.load([position]))])], [])]
        for earlier, later in itertools.pairwise(tensors)
    ]
    places, arena = arena_of(chain)
    spans = [
        (evaluate(place.offset, {length: 100}), evaluate(place.offset + place.length, {length: 100}))
        for place in (places[view.tensor] for view in tensors)
    ]
    assert all(a[1] <= b[0] or b[1] <= a[0] for a, b in itertools.pairwise(spans))
    assert max(end for _, end in spans) <= evaluate(arena.size, {length: 100}) < 3 * 25600
