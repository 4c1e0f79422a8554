"""Input programs of one kernel each, for any sizes. A size may be `?`."""

import re
from collections.abc import Sequence

Shape = Sequence[int | str]
_ALONG_ROWS = "parallel reduction"


def tensor(shape: Shape, element: str = "f32") -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def argument_types(text: str) -> list[str]:
    return re.findall(r"tensor<(.*?)>", text.partition("->")[0])


def _main(arguments: Sequence[str], result: str, *lines: str) -> str:
    """The arguments are `%a`, `%b`, ..., and the result is `%result`."""
    named = ", ".join(f"%{name}: {kind}" for name, kind in zip("abcdef", arguments))
    return "\n".join([f"func.func @main({named}) -> {result} {{", *lines, f"return %result : {result}", "}"])


def _zeros(name: str, kind: str) -> str:
    """A dynamic size is the first one of `%a`."""
    element = kind[:-1].rpartition("x")[2]
    sizes = ", ".join(["%rows"] * kind.count("?"))
    return f"""{name}_zero = arith.constant {"0" if element[0] == "i" else "0.0"} : {element}
{name}_empty = tensor.empty({sizes}) : {kind}
{name} = linalg.fill ins({name}_zero : {element}) outs({name}_empty : {kind}) -> {kind}"""


def _generic(name: str, loops: str, operands: dict[str, tuple[str, str]], body: str) -> str:
    """Each operand has its type and indices, and the last is the output. `body` reads `%x0`, ... and defines `%y`."""
    counters = ", ".join("ijkl"[: len(loops.split())])
    maps = ", ".join(f"affine_map<({counters}) -> ({indices})>" for _, indices in operands.values())
    *inputs, output = operands
    *kinds, kind = (each for each, _ in operands.values())
    elements = [each[:-1].rpartition("x")[2] for each in (*kinds, kind)]
    iterators = ", ".join(f'"{each}"' for each in loops.split())
    return f"""{name} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}
  ins({", ".join(inputs)} : {", ".join(kinds)}) outs({output} : {kind}) {{
^bb0({", ".join(f"%x{place}: {each}" for place, each in enumerate(elements))}):
{body}
linalg.yield %y : {elements[-1]}
}} -> {kind}"""


def named(op: str, left: Shape, right: Shape, result: Shape, element: str = "f32", wide: str = "f32") -> str:
    a, b, c = tensor(left, element), tensor(right, element), tensor(result, wide)
    rows = f"%first = arith.constant 0 : index\n%rows = tensor.dim %a, %first : {a}"
    product = f"%result = linalg.{op} ins(%a, %b : {a}, {b}) outs(%none : {c}) -> {c}"
    return _main([a, b], c, rows, _zeros("%none", c), product)


def matmul(m: int | str, n: int, k: int, element: str = "f32", wide: str = "f32") -> str:
    return named("matmul", (m, k), (k, n), (m, n), element, wide)


def attention_scores(heads: int, length: int, depth: int) -> str:
    return named("batch_matmul", (heads, length, depth), (heads, depth, length), (heads, length, length))


def convolution(layout: str, side: int, channels: int) -> str:
    padded = side + 2
    if layout == "nhwc":
        shapes = (1, padded, padded, channels), (3, 3, channels, channels), (1, side, side, channels)
        return named("conv_2d_nhwc_hwcf", *shapes)
    shapes = (1, channels, padded, padded), (channels, channels, 3, 3), (1, channels, side, side)
    return named("conv_2d_nchw_fchw", *shapes)


def depthwise(side: int, channels: int) -> str:
    op = "depthwise_conv_2d_nhwc_hwc {strides = dense<1> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>}"
    return named(op, (1, side + 2, side + 2, channels), (3, 3, channels), (1, side, side, channels))


def gated_layer(m: int, n: int, k: int) -> str:
    """x W + b, through SiLU."""
    x, w, b, y = tensor((m, k)), tensor((k, n)), tensor((n,)), tensor((m, n))
    body = """%one = arith.constant 1.0 : f32
%sum = arith.addf %x0, %x1 : f32
%negated = arith.negf %sum : f32
%power = math.exp %negated : f32
%divisor = arith.addf %power, %one : f32
%y = arith.divf %sum, %divisor : f32"""
    product = f"%product = linalg.matmul ins(%a, %b : {x}, {w}) outs(%none : {y}) -> {y}"
    operands = {"%product": (y, "i, j"), "%c": (b, "j"), "%none_empty": (y, "i, j")}
    return _main([x, w, b], y, _zeros("%none", y), product, _generic("%result", "parallel parallel", operands, body))


def dequantizing_matvec(n: int, groups: int, group: int) -> str:
    """Weights of four bits, given as bytes, with a scale for each group."""
    packed, nibbles = tensor((n, groups, group // 2), "i8"), tensor((n, groups, group), "i4")
    scales, x, y = tensor((n, groups)), tensor((groups, group)), tensor((n,))
    body = """%wide = arith.extui %x0 : i4 to i32
%number = arith.uitofp %wide : i32 to f32
%weight = arith.mulf %number, %x1 : f32
%term = arith.mulf %weight, %x2 : f32
%y = arith.addf %term, %x3 : f32"""
    operands = {"%nibbles": (nibbles, "i, j, k"), "%b": (scales, "i, j"), "%c": (x, "j, k"), "%none": (y, "i")}
    cast = f"%nibbles = flow.tensor.bitcast %a : {packed} -> {nibbles}"
    product = _generic("%result", "parallel reduction reduction", operands, body)
    return _main([packed, scales, x], y, cast, _zeros("%none", y), product)


def sums(rows: int, columns: int, axis: int) -> str:
    x, y = tensor((rows, columns)), tensor((rows if axis else columns,))
    reduce = f"%result = linalg.reduce {{arith.addf}} ins(%a : {x}) outs(%none : {y}) dimensions = [{axis}]"
    return _main([x], y, _zeros("%none", y), reduce)


def softmax(rows: int, columns: int) -> str:
    x = tensor((rows, columns))
    return _main(
        [x],
        x,
        _zeros("%none", x),
        f"%result = linalg.softmax dimension(1) ins(%a : {x}) outs(%none_empty : {x}) -> {x}",
    )


def rms_norm(rows: int, columns: int) -> str:
    x, gains, y = tensor((rows, columns)), tensor((columns,)), tensor((rows,))
    square = "%square = arith.mulf %x0, %x0 : f32\n%y = arith.addf %square, %x1 : f32"
    scale = f"""%count = arith.constant {columns}.0 : f32
%mean = arith.divf %x1, %count : f32
%factor = math.rsqrt %mean : f32
%scaled = arith.mulf %x0, %factor : f32
%y = arith.mulf %scaled, %x2 : f32"""
    operands = {"%a": (x, "i, j"), "%squares": (y, "i"), "%b": (gains, "j"), "%out_empty": (x, "i, j")}
    squares = _generic("%squares", _ALONG_ROWS, {"%a": (x, "i, j"), "%none": (y, "i")}, square)
    scaled = _generic("%result", "parallel parallel", operands, scale)
    return _main([x, gains], x, _zeros("%none", y), _zeros("%out", x), squares, scaled)


def transpose(rows: int, columns: int) -> str:
    x, y = tensor((rows, columns)), tensor((columns, rows))
    flip = f"%result = linalg.transpose ins(%a : {x}) outs(%none_empty : {y}) permutation = [1, 0]"
    return _main([x], y, _zeros("%none", y), flip)


def scaled_erf(count: int) -> str:
    x = tensor((count,))
    return _main([x, x], x, f"%erf = math.erf %a : {x}", f"%result = arith.mulf %erf, %b : {x}")
