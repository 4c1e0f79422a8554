"""Small ONNX models for tests, and what ONNX Runtime makes of them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import dispatchlens
from dispatchlens.workspace.importers.onnx.program import import_model
from dispatchlens_hal.protocol.jobs import ParameterFile
from tests.support import compiled, our_results

RUNTIME = "com.microsoft"
_generator = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return _generator.standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int32):
    return _generator.integers(low, high, shape).astype(dtype)


class Fed:
    """An input of the model. Its `dynamic` axes have no size in the model."""

    def __init__(self, array, dynamic=()):
        self.array = np.asarray(array)
        self.shape = [None if axis in dynamic else size for axis, size in enumerate(self.array.shape)]


class Graph:
    """A model under construction. It can hold many cases side by side, which then take one import and one compilation."""

    def __init__(self, opset=21):
        self.proto = onnx.GraphProto(name="main")
        self.opset = opset
        self.functions = []
        self.feeds = {}

    def value(self, operand, name):
        """Returns the name of an operand, which is `Fed`, a constant, a value's name, or None for an omitted input."""
        if operand is None or isinstance(operand, str):
            return operand or ""
        if isinstance(operand, Fed):
            element = helper.np_dtype_to_tensor_dtype(operand.array.dtype)
            self.proto.input.append(helper.make_tensor_value_info(name, element, operand.shape))
            self.feeds[name] = operand.array
            return name
        tensor = (
            operand if isinstance(operand, onnx.TensorProto) else numpy_helper.from_array(np.asarray(operand), name)
        )
        self.proto.initializer.append(tensor)
        return tensor.name

    def node(self, name, op, *operands, outputs=(0,), is_inner=False, **attributes):
        """Adds a node, and returns the name of its first output. `outputs` are the positions of those that it has."""
        inputs = [self.value(operand, f"{name} in {index}") for index, operand in enumerate(operands)]
        names = [f"{name} out {index}" if index in outputs else "" for index in range(max(outputs) + 1)]
        self.proto.node.append(helper.make_node(op, inputs, names, name, **attributes))
        if not is_inner:
            self.proto.output.extend(onnx.ValueInfoProto(name=output) for output in names if output)
        return names[0]

    def model(self):
        domains = sorted({node.domain for node in self.proto.node} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        return helper.make_model(self.proto, opset_imports=opsets, ir_version=10, functions=self.functions)

    def save(self, path, **keywords):
        onnx.save(self.model(), path, **keywords)
        return path

    def runtime_results(self):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        return onnxruntime.InferenceSession(self.model().SerializeToString(), options).run(None, self.feeds)

    def our_results(self, path):
        """Imports and runs in this process, which is quicker than `dispatchlens.load`."""
        model = import_model(path, str(path.with_name("weights.irpa")), {})
        files = (ParameterFile("", model.weights_path),) if model.weights_path else ()
        results = our_results(
            compiled(model.text), list(self.feeds.values()), function=self.proto.name, parameters=files, is_scalar=True
        )
        return [result.view(output.dtype) for result, output in zip(results, model.outputs)]

    def loaded_results(self, path):
        with dispatchlens.load(path) as module:
            return module.call(None, *self.feeds.values())

    def assert_runs_as_on_onnx_runtime(self, folder, tolerance=1e-4, run=our_results):
        wanted = self.runtime_results()
        results = run(self, self.save(folder / "model.onnx"))
        wrong = [
            (output.name, ours, theirs)
            for output, ours, theirs in zip(self.proto.output, results, wanted, strict=True)
            if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape)
            or not np.allclose(ours, theirs, *[1e-2 if theirs.dtype == np.float16 else tolerance] * 2)
        ]
        assert not wrong, wrong
