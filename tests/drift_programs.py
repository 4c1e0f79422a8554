"""Pairs of programs whose values part at one site, each for another reason."""

import numpy as np

_ROWS = "tensor<8x64xf32>"
_SAME = "affine_map<(i, j) -> (i, j)>"


def _product(name, left, right):
    return f"""  %{name} = linalg.matmul ins({left}, {right} : {_ROWS}, tensor<64x64xf32>) outs(%zeros : {_ROWS}) -> {_ROWS}
  %{name}_kept = util.optimization_barrier %{name} : {_ROWS}"""


def between_products(body, element):
    """Returns `f(x A) B`. `body` makes `%out` of `%v`, both in `element`, for which it writes `$t`."""
    narrowed = "arith.truncf %wide : f32 to $t" if element != "f32" else "arith.addf %wide, %zero : f32"
    widened = "arith.extf %out : $t to f32" if element != "f32" else "arith.addf %out, %zero : f32"
    return f"""func.func @main(%x: {_ROWS}, %a: tensor<64x64xf32>, %b: tensor<64x64xf32>) -> {_ROWS} {{
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : {_ROWS}
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : {_ROWS}) -> {_ROWS}
{_product("first", "%x", "%a")}
  %middle = linalg.generic {{indexing_maps = [{_SAME}, {_SAME}], iterator_types = ["parallel", "parallel"]}} ins(%first_kept : {_ROWS}) outs(%empty : {_ROWS}) {{
  ^bb0(%wide: f32, %unused: f32):
    %v = {narrowed}
{body}
    %result = {widened}
    linalg.yield %result : f32
  }} -> {_ROWS}
  %middle_kept = util.optimization_barrier %middle : {_ROWS}
{_product("last", "%middle_kept", "%b")}
  return %last_kept : {_ROWS}
}}
""".replace("$t", element)


def inputs():
    """Returns inputs with which the middle site gets values of about 1."""
    generator = np.random.default_rng(0)
    x, a, b = (generator.normal(size=shape).astype(np.float32) for shape in ((8, 64), (64, 64), (64, 64)))
    return x, a / 8, b / 8


def _scaled_square(scale):
    return f"""    %scale = arith.constant {scale:e} : $t
    %scaled = arith.mulf %v, %scale : $t
    %square = arith.mulf %scaled, %scaled : $t
    %root = math.sqrt %square : $t
    %out = arith.divf %root, %scale : $t"""


_SHIFTED = """    %shift = arith.constant 1000.0 : $t
    %high = arith.addf %v, %shift : $t
    %out = arith.subf %high, %shift : $t"""
_CLAMPED = """    %limit = arith.constant {} : $t
    %out = arith.minimumf %v, %limit : $t"""
_HARMLESS = "    %out = arith.mulf %v, %v : $t"


def _in_f16(body):
    return between_products(body, "f16"), between_products(body, "f32")


# By cause: the program, its reference, and how the line of the op to look at starts.
FAULTY = {
    "overflow": (*_in_f16(_scaled_square(300)), "%square ="),
    "underflow": (*_in_f16(_scaled_square(1e-4)), "%square ="),
    "cancellation": (*_in_f16(_SHIFTED), "%out ="),
    "saturation": (
        between_products(_CLAMPED.format(0.5), "f32"),
        between_products(_CLAMPED.format(6.0), "f32"),
        "%out =",
    ),
    "different-result": (
        between_products("    %out = math.tanh %v : $t", "f32"),
        between_products("    %out = math.erf %v : $t", "f32"),
        "%out =",
    ),
}
ROUNDED = _in_f16(_HARMLESS)


def row_sums(element):
    """Returns the sums of long rows, added up in `element`."""
    widened = "%sums" if element == "f32" else "%wide"
    return f"""func.func @main(%x: tensor<16x8192x$t>) -> tensor<16xf32> {{
  %zero = arith.constant 0.0 : $t
  %empty = tensor.empty() : tensor<16x$t>
  %zeros = linalg.fill ins(%zero : $t) outs(%empty : tensor<16x$t>) -> tensor<16x$t>
  %sums = linalg.reduce {{ arith.addf }} ins(%x : tensor<16x8192x$t>) outs(%zeros : tensor<16x$t>) dimensions = [1]
  {"" if element == "f32" else "%wide = arith.extf %sums : tensor<16x$t> to tensor<16xf32>"}
  return {widened} : tensor<16xf32>
}}
""".replace("$t", element)
