"""Small uses of the ops that the sample programs lack, each with its right answer."""

import math
import re

import ml_dtypes
import numpy as np

from tests.support import small_integers, tensor

X = np.linspace(0.1, 0.9, 12, dtype=np.float32)
Y = X[::-1] + np.float32(1)
WHOLE = np.arange(-6, 6, dtype=np.int32)
Z = (X + 1j * Y).astype(np.complex64)


def _mapped(op, element="f32", result=None):
    """Returns a body that applies a scalar op to `%a` of `%in0` and `%b` of `%in1`."""
    result = result or element
    return f"""%out0 = linalg.map ins(%in0, %in1 : $i0, $i1) outs(%empty0 : $o0) (%a: {element}, %b: {element}, %init: {result}) {{
      %c = {op}
      linalg.yield %c : {result}
    }}"""


_MATH = {
    "acos": np.arccos, "asin": np.arcsin, "atan": np.arctan, "atanh": np.arctanh, "cosh": np.cosh, "sinh": np.sinh, "tan": np.tan,
    "log10": np.log10, "log1p": np.log1p, "log2": np.log2, "sqrt": np.sqrt, "erfc": np.vectorize(math.erfc, [np.float32]),
    "isinf": np.isinf, "isnan": np.isnan, "isnormal": np.isfinite,
}  # fmt: skip
_COMPLEX = {
    "conj": np.conj, "cos": np.cos, "expm1": np.expm1, "log": np.log, "log1p": np.log1p, "neg": np.negative, "sin": np.sin, "tan": np.tan,
    "rsqrt": lambda z: 1 / np.sqrt(z), "sign": lambda z: z / np.abs(z), "angle": np.angle, "re": np.real, "im": np.imag,
}  # fmt: skip
_COMPLEX_PAIRS = {"sub": np.subtract, "pow": np.power, "eq": np.equal, "neq": np.not_equal}
_LINALG = {
    "abs": np.abs, "ceil": np.ceil, "floor": np.floor, "exp": np.exp, "log": np.log, "negf": np.negative, "reciprocal": np.reciprocal,
    "round": np.round, "rsqrt": lambda x: 1 / np.sqrt(x), "sqrt": np.sqrt, "square": np.square, "tanh": np.tanh, "copy": np.copy,
    "erf": np.vectorize(math.erf, [np.float32]),
}  # fmt: skip
_LINALG_PAIRS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "max": np.maximum, "min": np.minimum, "powf": np.power}  # fmt: skip
_SCALAR_TYPES = {"c": "complex<f32>", "f": "f32", "b": "i1"}
_A, _B = small_integers((2, 3, 3)), small_integers((2, 3, 3), seed=1)
_BYTES = np.arange(-9, 9, 2, dtype=np.int8).reshape(3, 3)
_ZEROS = "%zero = arith.constant 0.0 : f32\n%zeros = linalg.fill ins(%zero : f32) outs(%empty0 : $o0) -> $o0\n"
_WHOLE_ZEROS = _ZEROS.replace("0.0", "0").replace("f32", "i32")
_GRID = [
    f"{dialect}.workgroup.{figure}"
    for dialect in ("flow.dispatch", "stream.dispatch", "hal.interface")
    for figure in ("id", "count", "size")
]

# An online attention whose scores get their key's position added. Its maximum is in base 2.
_SCORES = _A @ _B.mT / 16 + np.arange(3, dtype=np.float32)
_POWERS = _SCORES * np.float32(math.log2(math.e))
_TERMS = np.exp2(_POWERS - _POWERS.max(2, keepdims=True))
_ATTENTION_MAPS = ", ".join(
    f"affine_map<(b, m, d, k, n) -> ({indices})>"
    for indices in ("b, m, d", "b, k, d", "b, k, n", "", "b, m, n", "b, m", "b, m")
)
_ONLINE_ATTENTION = f"""{_ZEROS}%one = arith.constant 1.0 : f32
%lowest = arith.constant dense<-1.0e30> : $o1
%none = arith.constant dense<0.0> : $o2
%out0, %out1, %out2 = iree_linalg_ext.online_attention {{indexing_maps = [{_ATTENTION_MAPS}]}}
  ins(%in0, %in1, %in1, %one : $i0, $i1, $i1, f32) outs(%zeros, %lowest, %none : $o0, $o1, $o2) {{
^bb0(%score: f32):
  %key = iree_linalg_ext.index 3 : index
  %word = arith.index_cast %key : index to i32
  %bias = arith.sitofp %word : i32 to f32
  %biased = arith.addf %score, %bias : f32
  iree_linalg_ext.yield %biased : f32
}} -> $o0, $o1, $o2"""


def _complex_case(name, operands, wanted):
    return (
        _mapped(f"complex.{name} {operands} : complex<f32>", "complex<f32>", _SCALAR_TYPES[wanted.dtype.kind]),
        [Z, Z[::-1].copy()],
        wanted,
    )


def _as_result(index):
    return f"%number = arith.index_cast {index} : index to i32\n%out0 = tensor.splat %number : $o0"


# A body for `check_kernel`, its inputs, and its outputs.
KERNEL_CASES = {
    **{f"math.{name}": (f"%out0 = math.{name} %in0 : $i0", [X], function(X)) for name, function in _MATH.items()},
    **{f"complex.{name}": _complex_case(name, "%a", function(Z)) for name, function in _COMPLEX.items()},
    **{
        f"complex.{name}": _complex_case(name, "%a, %b", function(Z, Z[::-1]))
        for name, function in _COMPLEX_PAIRS.items()
    },
    **{
        f"linalg.{name}": (f"%out0 = linalg.{name} ins(%in0 : $i0) outs(%empty0 : $o0) -> $o0", [Y], function(Y))
        for name, function in _LINALG.items()
    },
    **{
        f"linalg.{name}": (
            f"%out0 = linalg.{name} ins(%in0, %in1 : $i0, $i1) outs(%empty0 : $o0) -> $o0",
            [X, Y],
            function(X, Y),
        )
        for name, function in _LINALG_PAIRS.items()
    },
    **{
        name: (
            f"%figure = {name}[1] : index\n{_as_result('%figure')}",
            [],
            np.full(1, not name.endswith("id"), np.int32),
        )
        for name in _GRID
    },
    "acosh": ("%out0 = math.acosh %in0 : $i0", [Y], np.arccosh(Y)),
    "clampf": (
        "%one = arith.constant dense<1.0> : $i0\n%out0 = math.clampf %in1 to [%in0, %one] : $i0",
        [X, X * X + 0.2],
        np.clip(X * X + 0.2, X, 1),
    ),
    "sincos": ("%out0, %out1 = math.sincos %in0 : $i0", [X], [np.sin(X), np.cos(X)]),
    "ipowi": ("%out0 = math.ipowi %in0, %in1 : $i0", [WHOLE, np.abs(WHOLE)], WHOLE ** np.abs(WHOLE)),
    "carry": ("%out0, %out1 = arith.addui_extended %in0, %in0 : $i0, $o1", [WHOLE], [2 * WHOLE, WHOLE < 0]),
    "convertf": (
        "%out0 = arith.convertf %in0 : $i0 to $o0",
        [WHOLE.astype(np.float16)],
        WHOLE.astype(ml_dtypes.bfloat16),
    ),
    "to integers": (
        "%out0 = arith.fptosi %in0 : $i0 to $o0\n%out1 = arith.fptoui %in0 : $i0 to $o1",
        [np.array([1.9, 200.5, 127], np.float32)],
        [np.array([1, -56, 127], np.int8), np.array([1, 200, 127], np.int32)],
    ),
    "complex bits": (
        _mapped("complex.bitcast %a : complex<f32> to i64", "complex<f32>", "i64"),
        [Z, Z],
        Z.view(np.int64),
    ),
    "linalg.select": (
        "%out0 = linalg.select ins(%in0, %in1, %in2 : $i0, $i1, $i2) outs(%empty0 : $o0) -> $o0",
        [WHOLE < 0, X, Y],
        np.where(WHOLE < 0, X, Y),
    ),
    "linalg.div_unsigned": (
        "%out0 = linalg.div_unsigned ins(%in0, %in1 : $i0, $i1) outs(%empty0 : $o0) -> $o0",
        [WHOLE, np.full(12, 3, np.int32)],
        (WHOLE.view(np.uint32) // 3).astype(np.int32),
    ),
    "transposed a": (
        _ZEROS + "%out0 = linalg.batch_matmul_transpose_a ins(%in0, %in1 : $i0, $i1) outs(%zeros : $o0) -> $o0",
        [_A, _B],
        _A.mT @ _B,
    ),
    "transposed b": (
        _ZEROS + "%out0 = linalg.batch_matmul_transpose_b ins(%in0, %in1 : $i0, $i1) outs(%zeros : $o0) -> $o0",
        [_A, _B],
        _A @ _B.mT,
    ),
    "contract": (
        _ZEROS
        + "%out0 = linalg.contract indexing_maps = [affine_map<(b, m, k) -> (b, m, k)>, affine_map<(b, m, k) -> (k, b)>, affine_map<(b, m, k) -> (m, b)>] ins(%in0, %in1 : $i0, $i1) outs(%zeros : $o0) -> $o0",
        [_A, _B[0, :, :2].copy()],
        np.einsum("bmk,kb->mb", _A, _B[0, :, :2]),
    ),
    "unsigned matmul": (
        _WHOLE_ZEROS + "%out0 = linalg.matmul_unsigned ins(%in0, %in0 : $i0, $i0) outs(%zeros : $o0) -> $o0",
        [_BYTES],
        _BYTES.view(np.uint8).astype(np.int32) @ _BYTES.view(np.uint8).astype(np.int32),
    ),
    "new tensors": (
        """%old = linalg.init_tensor [12] : $o0
        %new = bufferization.alloc_tensor() : $o0
        %once = linalg.negf ins(%in0 : $i0) outs(%old : $o0) -> $o0
        %out0 = linalg.exp ins(%once : $i0) outs(%new : $o0) -> $o0""",
        [X],
        np.exp(-X),
    ),
    "reshapes": (
        """%shape = arith.constant dense<[3, 4]> : tensor<2xi32>
        %same = tensor.cast %in0 : $i0 to $i0
        %bits = tensor.bitcast %same : $i0 to tensor<12xi32>
        %out0 = tensor.reshape %bits(%shape) : (tensor<12xi32>, tensor<2xi32>) -> $o0""",
        [X],
        X.view(np.int32).reshape(3, 4),
    ),
    "indices": (
        f"""%five = util.unfoldable_constant 5 : index
        %four = arith.constant 4 : index
        %hidden = util.optimization_barrier %five : index
        %aligned = util.align %hidden, %four : index
        %largest = scf.execute_region -> index {{
          %max = affine.max affine_map<(d) -> (d + 1, 3)>(%aligned)
          scf.yield %max : index
        }}
        {_as_result("%largest")}""",
        [],
        np.array([9], np.int32),
    ),
    "top k": (
        """%out0, %out1 = iree_linalg_ext.topk_v2 dimension(0) is_sorted ins(%in0 : $i0) outs(%empty0, %empty1 : $o0, $o1) {
        ^bb0(%a: f32, %b: f32):
          %is_first = arith.cmpf ogt, %a, %b : f32
          iree_linalg_ext.yield %is_first : i1
        } -> $o0, $o1""",
        [X],
        [X[:8:-1], np.array([11, 10, 9], np.int32)],
    ),
    "online attention": (_ONLINE_ATTENTION, [_A / 4, _B / 4], [_TERMS @ _B / 4, _POWERS.max(2), _TERMS.sum(2)]),
    "memrefs": (
        """%first = arith.constant 0 : index
        %rows = memref.alloc() : memref<3x4xf32>
        %flat = memref.collapse_shape %rows [[0, 1]] : memref<3x4xf32> into memref<12xf32>
        iree_codegen.store_to_buffer %in0, %flat : $i0 into memref<12xf32>
        gpu.barrier
        %copy = memref.alloc() : memref<12xf32>
        memref.copy %flat, %copy : memref<12xf32> to memref<12xf32>
        %aligned = memref.assume_alignment %copy, 4 : memref<12xf32>
        %same = memref.cast %aligned : memref<12xf32> to memref<12xf32>
        %far = memref.memory_space_cast %same : memref<12xf32> to memref<12xf32, 1>
        %fat = amdgpu.fat_raw_buffer_cast %far : memref<12xf32, 1> to memref<12xf32, 7>
        %pairs = memref.expand_shape %fat [[0, 1]] output_shape [6, 2] : memref<12xf32, 7> into memref<6x2xf32, 7>
        %out1 = iree_codegen.load_from_buffer %pairs : memref<6x2xf32, 7> -> $o1
        %length = memref.dim %rows, %first : memref<3x4xf32>
        memref.dealloc %rows : memref<3x4xf32>
        """
        + _as_result("%length"),
        [X],
        [np.array([3], np.int32), X.reshape(6, 2)],
    ),
}

_SIDES = {"input": 4, "filter": 2, "output": 3}
_PRODUCTS = {
    "batch_matvec": ((2, 3, 4), (2, 4), (2, 3)),
    "batch_vecmat": ((2, 4), (2, 4, 3), (2, 3)),
    "batch_reduce_matmul": ((2, 3, 4), (2, 4, 5), (3, 5)),
    "batch_mmt4d": ((2, 1, 3, 4, 2), (2, 2, 3, 5, 2), (2, 1, 2, 4, 5)),
    "quantized_matmul": ((3, 4), (4, 5), (3, 5)),
    "quantized_batch_matmul": ((2, 3, 4), (2, 4, 5), (2, 3, 5)),
}
WINDOW_OP = re.compile(r"linalg\.((?:depthwise_)?conv_\dd|pooling)(?:_(\w+))?")


def _window_shapes(name):
    """Returns the shapes of the operands of a convolution or a pooling, from the layouts in its name."""
    family, rest = WINDOW_OP.fullmatch(name).groups("")
    layouts = rest.split("_")
    image = layouts[0] or "dhw"[-int(family[-2]) :]
    spatial = [axis for axis in image if axis in "dhw"]
    window = spatial if family == "pooling" or not rest else layouts[1]
    result = list(image.replace("c", "f") if family.startswith("conv") else image) + ["m"] * ("m" in window)
    sizes = {"n": 1, "c": 3, "f": 5, "g": 2, "m": 2}
    return [
        tuple(sizes.get(axis, side) for axis in axes) for axes, side in zip((image, window, result), _SIDES.values())
    ]


def named_case(name):
    """Returns the inputs, the result's type and the body of a named product, convolution or pooling on integers."""
    shapes = _PRODUCTS.get(name.removeprefix("linalg.")) or _window_shapes(name)
    inputs = [small_integers(shape, np.int32, seed) for seed, shape in enumerate(shapes)]
    left, right, result = (tensor(shape, "i32") for shape in shapes)
    has_zero_points = name.endswith("_q") or "quantized" in name
    operands = (
        f"%in0, %in1, %one, %two : {left}, {right}, i32, i32" if has_zero_points else f"%in0, %in1 : {left}, {right}"
    )
    constants = "%one = arith.constant 1 : i32\n%two = arith.constant 2 : i32\n"
    return inputs, result, f"{constants}%out0 = {name} ins({operands}) outs(%in2 : {result}) -> {result}"


PRODUCT_OPS = [f"linalg.{name}" for name in _PRODUCTS]
