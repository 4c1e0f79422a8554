"""The runtimes that a user would ship in place of IREE. Each loads a model, and returns what makes a call."""

import os
from collections.abc import Callable

import numpy as np
import onnxruntime

from benchmarks.pretrained import Model

Call = Callable[[], np.ndarray]


def onnx_runtime(model: Model, threads: int, is_reference: bool = False) -> Call:
    """Unless it is the reference, it rounds the other factor of a matmul with int4 weights to 8 bits."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3  # Errors only.
    if is_reference:
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    session = onnxruntime.InferenceSession(model.path, options)
    return lambda: session.run(None, model.inputs)[0]


def openvino(model: Model, threads: int) -> Call:
    """It is held to f32, since it would otherwise compute in bf16 where the processor has that."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # Importing it would send telemetry.
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(model.path, "CPU", settings).create_infer_request()
    return lambda: request.infer(model.inputs)[0]


PEERS = {"ONNX Runtime": onnx_runtime, "OpenVINO": openvino}
