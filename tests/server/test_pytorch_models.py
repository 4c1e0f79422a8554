"""PyTorch programs as input. PyTorch's own results are the answers.

Starting the importer takes seconds, so all but the tests of the fronts call its function in this process.
"""

import collections
import copy
import dataclasses
import importlib.util
import zipfile

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.utils import _pytree as pytree

import dispatchlens
from dispatchlens.errors import UsageError
from dispatchlens.workspace.importers import SizeRange
from dispatchlens.workspace.importers.apart import ModelError
from dispatchlens.workspace.importers.pytorch import program, why_not_lowered
from dispatchlens_hal.device.parameters import read_archive
from tests.support import lens
from tests.wire import Wire

pytestmark = pytest.mark.filterwarnings("ignore:.*LeafSpec", "ignore:.*were assigned during export")  # PyTorch's own.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def as_arrays(values):
    def as_array(tensor):
        is_bfloat = tensor.dtype == torch.bfloat16
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if is_bfloat else tensor.numpy()

    return [as_array(value.detach().clone()) for value in pytree.tree_leaves(values) if torch.is_tensor(value)]


@pytest.fixture
def imported(tmp_path):
    def import_network(network, *arguments, sizes=None, **options):
        exported = torch.export.export(copy.deepcopy(network), copy.deepcopy(arguments), **options)
        torch.export.save(exported, tmp_path / "model.pt2")
        return program.import_model(tmp_path / "model.pt2", str(tmp_path / "weights.irpa"), sizes or {})

    return import_network


@pytest.fixture
def check_calls(tmp_path):
    def check(model, network, *arguments, calls=1, atol=1e-5, **keywords):
        (tmp_path / "model.mlir").write_text(model.text)
        with dispatchlens.load(tmp_path / "model.mlir", parameters=[model.weights_path], threads=1) as module:
            for _ in range(calls):
                results = module.call("main", *as_arrays((arguments, keywords)))
                for got, wanted in zip(results, as_arrays(network(*arguments, **keywords)), strict=True):
                    np.testing.assert_allclose(got.astype(float), wanted.astype(float), atol=atol)

    return check


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(4, 4) for _ in range(2))

    @torch.no_grad()
    def forward(self, x):
        for block in self.blocks:
            x = x + block(x)
        return collections.namedtuple("Unregistered", "hidden attention")(x, None)


def test_a_live_module_runs_at_other_sizes_and_has_its_modules_as_layers():
    network = Residual()
    x = torch.randn(7, 4)
    with dispatchlens.load(network, example_inputs=(x[:3],), dynamic_shapes=({0: Dim("rows")},), threads=1) as module:
        np.testing.assert_allclose(module.call("main", x.numpy())[0], network(x).hidden, atol=1e-5)
        groups = module.stats("main", x.numpy(), by="layer")["groups"]
        assert [(group["name"], group["flops"]) for group in groups] == [(f"blocks.{n}", 7 * (32 + 8)) for n in (0, 1)]
        assert "rows" in str(module.stats())


@dataclasses.dataclass
class Output:
    logits: torch.Tensor
    nothing: None
    masked: torch.Tensor
    half: torch.Tensor


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(20, 8), nn.Linear(8, 20, bias=False)
        self.head.weight = self.embedding.weight
        self.narrow = nn.Linear(4, 3).bfloat16()
        self.table = torch.randn(50, 4)
        self.register_buffer("mask", torch.tensor([True, False, False, True]))
        self.register_buffer("bytes", torch.tensor([200, 3, 0, 255], dtype=torch.uint8), persistent=False)

    def forward(self, pair, factor, *, ids):
        a, (b,) = pair["a"], pair["b"]
        masked = torch.where(self.mask & (a > 0), a, b) + self.table + self.bytes
        return Output(self.head(self.embedding(ids)) * factor, None, masked, self.narrow(a.bfloat16()))


def test_nested_inputs_constants_and_tied_weights_come_in_right(imported, check_calls, monkeypatch, tmp_path):
    torch.export.register_dataclass(Output, serialized_type_name="elsewhere.Output")
    monkeypatch.delitem(pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE, "elsewhere.Output")  # The importer would not know it.
    network, pair, ids = Mixed(), {"a": torch.randn(4), "b": [torch.randn(4)]}, torch.tensor([1, 19])
    model = imported(network, pair, 3, kwargs={"ids": ids})
    assert [value.name for value in model.inputs] == ["pair_a", "pair_b_0", "ids"]
    assert [value.dtype for value in model.outputs] == ["float32", "float32", "bfloat16"]
    weights = read_archive(tmp_path / "weights.irpa")
    assert weights.keys() == {"embedding.weight", "narrow.weight", "narrow.bias", "table", "mask"}
    check_calls(model, network, pair, 3, ids=ids, atol=1e-2)


class DelayLine(nn.Module):
    def __init__(self):
        super().__init__()
        for name in ("older", "newer"):
            self.register_buffer(name, torch.randn(4))
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, x):
        oldest = self.older.clone()
        self.older.copy_(self.newer)
        self.newer.copy_(x)
        self.steps += 1
        return oldest + self.steps


def test_changed_buffers_last_between_calls(imported, check_calls):
    network, x = DelayLine(), torch.randn(4)
    check_calls(imported(network, x), network, x, calls=3)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 2, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0]


def test_an_op_that_iree_lacks_is_decomposed_and_keeps_its_name(imported, check_calls):
    network, x = Recurrent(), torch.randn(1, 2, 2)
    model = imported(network, x)
    assert model.nodes["lstm/lstm"].kind == "aten.lstm.input"
    assert 'loc("lstm/lstm")' in model.text
    check_calls(model, network, x)


class Singular(nn.Module):
    def forward(self, x):
        return torch.linalg.svdvals(x)


def test_an_op_with_no_decomposition_is_named(imported):
    model = imported(Singular(), torch.randn(2, 2))
    assert "aten.linalg_svdvals.default at linalg_svdvals" in why_not_lowered(model, "it failed")


def test_dynamic_sizes_have_names_and_ranges_and_can_be_fixed(imported):
    network, x, shapes = nn.Flatten(0), torch.randn(5, 3), ({0: Dim("rows", min=4, max=9)},)
    model = imported(network, x, dynamic_shapes=shapes)
    assert model.size_ranges == {"input_dim0": SizeRange(least=4, most=9, example=5)}
    assert (model.usual_shapes(), model.outputs[0].dimensions) == ([(5, 3)], ["3*input_dim0"])
    assert imported(network, x, dynamic_shapes=shapes, sizes={"input_dim0": 6}).outputs[0].dimensions == [18]
    with pytest.raises(ModelError, match="input_dim0 is 10, but the model was exported for at most 9"):
        imported(network, x, dynamic_shapes=shapes, sizes={"input_dim0": 10})


def test_a_size_may_be_a_formula_of_another(imported):
    model = imported(nn.Flatten(0), torch.randn(6, 3), dynamic_shapes=({0: 2 * Dim("pairs")},))
    assert model.usual_shapes() == [(6, 3)]
    assert "vtensor<[?,3],f32>" in model.text


class OfSizes(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        rows = x.shape[0]
        return x * self.scale + rows % 3 + torch.sym_max(rows, 9) * torch.sym_min(rows, 9) + rows * 0.5


def test_arithmetic_on_dynamic_sizes_is_done_for_each_call(imported, check_calls):
    network = OfSizes()
    check_calls(imported(network, torch.randn(4), dynamic_shapes=({0: Dim.DYNAMIC},)), network, torch.randn(11))


def test_a_model_that_is_still_training_is_refused(imported):
    with pytest.raises(ModelError, match=r"at 0/dropout drops values at random; call .eval\(\)"):
        imported(nn.Sequential(nn.Dropout(0.5)), torch.randn(3))


def test_a_file_that_is_no_export_is_refused(tmp_path):
    (tmp_path / "text.pt2").write_text("no archive")
    with zipfile.ZipFile(tmp_path / "weights.pt2", "w") as archive:
        archive.writestr("weights/data.pkl", "")
    for name, cause in (("text.pt2", "not an archive"), ("weights.pt2", "holds no exported program")):
        with pytest.raises(ModelError, match=cause):
            program.import_model(tmp_path / name, "", {})


def test_no_front_starts_the_importer_without_trust(tmp_path):
    path = tmp_path / "model.pt2"
    path.write_text("The importer would say that this is no archive.")
    checked = lens("check", path, status=2)
    assert "can run any code; if you trust it, pass --trust" in checked.stderr
    assert "No findings" not in checked.stdout
    with pytest.raises(UsageError, match="trust=True"):
        dispatchlens.load(path)
    with Wire() as wire:
        wire.initialize()
        assert "can run any code" in wire.answer(wire.begin_command("report", path.as_uri()))["error"]["message"]


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "model.pt2").touch()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "iree.turbine")
    with pytest.raises(UsageError, match="`torch` extra has: pip install torch iree-turbine"):
        dispatchlens.load(tmp_path / "model.pt2", trust=True)


def test_a_live_module_needs_inputs_that_fit():
    with pytest.raises(UsageError, match="give example_inputs"):
        dispatchlens.load(nn.Linear(2, 2))
    with pytest.raises(dispatchlens.Error, match="cannot export the Linear"):
        dispatchlens.load(nn.Linear(2, 2), example_inputs=np.ones((1, 3), np.float32))
