"""Our own ops, each of which becomes one dispatch. The products read narrow integers as they lie.

Given a dequantisation as an op of its own, IREE would expand a weight to floats when the module is loaded. Its own
integer products widen both operands to i32, and have the host read their zero points back.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

# What the ops are called while they are nodes of the graph.
BLOCK_PRODUCT = "BlockProduct"
CONVOLUTION = "Convolution"
EXTREMES = "Extremes"
INTEGER_PRODUCT = "IntegerProduct"
SPREAD = "Spread"


class TensorType(NamedTuple):
    sizes: list[str]
    element: str
    """Without a sign, as linalg takes it."""
    is_signed: bool

    def __str__(self) -> str:
        return f"tensor<{'x'.join([*self.sizes, self.element])}>"


class _Operand(NamedTuple):
    name: str
    """Of an element. The tensor has this name in the plural."""
    type: TensorType
    indices: Sequence[str]
    """An affine expression of the loops for each axis."""

    def widened(self) -> str:
        """Returns the op that makes an i32 of an element."""
        sign = "s" if self.type.is_signed else "u"
        return f"%wide_{self.name} = arith.ext{sign}i %{self.name} : {self.type.element} to i32"

    def converted(self, real: str) -> str:
        """Returns the ops that make a float of an element."""
        return f"{self.widened()} %real_{self.name} = arith.sitofp %wide_{self.name} : i32 to {real}"

    def size(self, axis: int) -> str:
        return f"tensor.dim %{self.name}s, %axis{axis} : {self.type}"


def _reduction(
    operands: Sequence[_Operand],
    results: Sequence[TensorType],
    kept: Sequence[str],
    summed: Sequence[str],
    body: Sequence[str],
    computed_sizes: Mapping[str, str] | None = None,
) -> str:
    """Returns a function that reduces the loops `summed`, starting from zero. The body has the results as `%outN`.

    A dynamic loop of the results takes its size from an operand, unless `computed_sizes` has ops that set `%LOOP`.
    """
    result = results[0]
    dynamic = [loop for loop, size in zip(kept, result.sizes) if size == "?"]
    sizes = {
        loop: f"%{loop} = {operand.size(axis)}" for operand in operands for axis, loop in enumerate(operand.indices)
    } | dict(computed_sizes or {})
    rank = max(len(operand.indices) for operand in operands)
    used = [*(operand.indices for operand in operands), *[kept] * len(results)]
    maps = (f"affine_map<({_listed(*kept, *summed)}) -> ({_listed(*indices)})>" for indices in used)
    scalars = [f"%{operand.name}: {operand.type.element}" for operand in operands]
    scalars += (f"%out{number}: {result.element}" for number in range(len(results)))
    values, types = _listed(*(f"%result{number}" for number in range(len(results)))), _listed(*results)
    return f"""
    func.func @op({_listed(*(f"%{operand.name}s: {operand.type}" for operand in operands))}) -> ({types}) {{
      {" ".join(f"%axis{axis} = arith.constant {axis} : index" for axis in range(rank))}
      {" ".join(sizes[loop] for loop in dynamic)}
      %empty = tensor.empty({_listed(*(f"%{loop}" for loop in dynamic))}) : {result}
      %nothing = arith.constant {"0" if result.element.startswith("i") else "0.0"} : {result.element}
      %start = linalg.fill ins(%nothing : {result.element}) outs(%empty : {result}) -> {result}
      {values} = linalg.generic {{
          indexing_maps = [{_listed(*maps)}],
          iterator_types = [{_listed(*['"parallel"'] * len(kept), *['"reduction"'] * len(summed))}]}}
          ins({_listed(*(f"%{operand.name}s" for operand in operands))} : {_listed(*(o.type for o in operands))})
          outs({_listed(*["%start"] * len(results))} : {types}) {{
      ^bb0({_listed(*scalars)}):
        {" ".join(body)}
      }} -> ({types})
      return {values} : {types}
    }}"""


def _listed(*items: object) -> str:
    return ", ".join(map(str, items))


def _broadcast(tensor: TensorType, loops: Sequence[str]) -> list[str]:
    """Returns the indices of a tensor whose last axes are these loops, and which repeats along its axes of size 1."""
    own_loops = loops[len(loops) - len(tensor.sizes) :]
    return ["0" if size == "1" else loop for size, loop in zip(tensor.sizes, own_loops)]


def _block_product(
    inputs: Sequence[TensorType], results: Sequence[TensorType], has_columns_first: int, usual_zero: int
) -> str:
    """Takes the rows, the weight, a scale for each block, and perhaps a zero point for each.

    `m` counts rows, `n` columns, `b` blocks, and `k` the elements of a block.
    """
    of_weight, of_block = ("nbk", "nb") if has_columns_first else ("bkn", "bn")
    operands = list(map(_Operand, ("x", "weight", "scale", "zero"), inputs, ("mbk", of_weight, of_block, of_block)))
    weight, real = operands[1], results[0].element
    zero = operands[-1] if operands[-1].name == "zero" else None
    is_whole = zero and zero.type.element != real
    body = [
        weight.converted(real),
        "" if zero else f"%zero = arith.constant {usual_zero}.0 : {real}",
        zero.converted(real) if zero and is_whole else "",
        f"%centered = arith.subf %real_weight, {'%real_zero' if is_whole else '%zero'} : {real}",
        f"%scaled = arith.mulf %centered, %scale : {real}",
        f"%product = arith.mulf %x, %scaled : {real}",
        f"%next = arith.addf %product, %out0 : {real}",
        f"linalg.yield %next : {real}",
    ]
    return _reduction(operands, results, "mn", "bk", body)


def _centered_products(operands: Sequence[_Operand]) -> list[str]:
    """Returns the body that adds `(a - a_zero) * (b - b_zero)`."""
    return [
        *(operand.widened() for operand in operands),
        "%left = arith.subi %wide_a, %wide_a_zero : i32",
        "%right = arith.subi %wide_b, %wide_b_zero : i32",
        "%product = arith.muli %left, %right : i32",
        "%next = arith.addi %out0, %product : i32",
        "linalg.yield %next : i32",
    ]


def _float_products(real: str) -> list[str]:
    """Returns the body that adds `a * b`."""
    return [
        f"%product = arith.mulf %a, %b : {real}",
        f"%next = arith.addf %out0, %product : {real}",
        f"linalg.yield %next : {real}",
    ]


def _integer_product(inputs: Sequence[TensorType], results: Sequence[TensorType], has_columns_first: int) -> str:
    """Takes two batches of matrices, and zero points that broadcast to the result."""
    a, b, a_zero, b_zero = inputs
    batch = [f"d{axis}" for axis in range(len(results[0].sizes) - 2)]
    kept = [*batch, "m", "n"]
    of_b = ("n", "k") if has_columns_first else ("k", "n")
    operands = [
        _Operand("a", a, [*_broadcast(a._replace(sizes=a.sizes[:-2]), batch), "m", "k"]),
        _Operand("b", b, [*_broadcast(b._replace(sizes=b.sizes[:-2]), batch), *of_b]),
        _Operand("a_zero", a_zero, _broadcast(a_zero, kept)),
        _Operand("b_zero", b_zero, _broadcast(b_zero, kept)),
    ]
    return _reduction(operands, results, kept, ["k"], _centered_products(operands))


def _convolution(inputs: Sequence[TensorType], results: Sequence[TensorType], strides: str, dilations: str) -> str:
    """Takes a padded image `[n, g, c, *places]`, filters `[g, f, c, *window]`, and for bytes both zero points."""
    image, filters, *zeros = inputs
    places, window = ([f"{letter}{axis}" for axis in range(len(image.sizes) - 3)] for letter in "pw")
    steps = list(zip(places, strides.split(), window, dilations.split()))
    operands = [
        _Operand("a", image, ["n", "g", "c", *("{} * {} + {} * {}".format(*step) for step in steps)]),
        _Operand("b", filters, ["g", "f", "c", *window]),
        *(_Operand(name, zero, _broadcast(zero, "gf")) for name, zero in zip(("a_zero", "b_zero"), zeros)),
    ]
    body = _centered_products(operands) if zeros else _float_products(image.element)
    sizes = {
        place: f"%{place}_side = {operands[0].size(axis)} %{place}_window = {operands[1].size(axis)} "
        f"%{place} = affine.apply affine_map<(side, window) -> "
        f"((side - (window - 1) * {dilation} - 1) floordiv {stride} + 1)>(%{place}_side, %{place}_window)"
        for axis, (place, stride, _, dilation) in enumerate(steps, 3)
    }
    return _reduction(operands, results, ["n", "g", "f", *places], ["c", *window], body, sizes)


def _extremes(inputs: Sequence[TensorType], results: Sequence[TensorType]) -> str:
    """Gives the least and the greatest of zero and a tensor's elements."""
    (x,) = inputs
    loops = [f"d{axis}" for axis in range(len(x.sizes))]
    body = [
        f"%least = arith.minnumf %x, %out0 : {x.element}",
        f"%greatest = arith.maxnumf %x, %out1 : {x.element}",
        f"linalg.yield %least, %greatest : {x.element}, {x.element}",
    ]
    return _reduction([_Operand("x", x, loops)], results, [], loops, body)


def _spread(inputs: Sequence[TensorType], results: Sequence[TensorType], strides: str, before: str, after: str) -> str:
    """Sets the elements of a tensor some strides apart, with zeros between them, before them and after them."""
    (x,), (result,) = inputs, results
    axes = list(enumerate(zip(x.sizes, strides.split(), before.split(), after.split())))
    dynamic = {
        f"%spread{axis}": f"%axis{axis} = arith.constant {axis} : index "
        f"%size{axis} = tensor.dim %x, %axis{axis} : {x} "
        f"%spread{axis} = affine.apply affine_map<(n) -> ({low} + (n - 1) * {stride} + 1 + {high})>(%size{axis})"
        for axis, (size, stride, low, high) in axes
        if size == "?"
    }
    sizes = (f"%size{axis}" if size == "?" else size for axis, size in enumerate(x.sizes))
    window = f"[{_listed(*before.split())}] [{_listed(*sizes)}] [{_listed(*strides.split())}]"
    return f"""
    func.func @op(%x: {x}) -> {result} {{
      {" ".join(dynamic.values())}
      %empty = tensor.empty({_listed(*dynamic)}) : {result}
      %zero = arith.constant 0.0 : {x.element}
      %zeros = linalg.fill ins(%zero : {x.element}) outs(%empty : {result}) -> {result}
      %result = tensor.insert_slice %x into %zeros{window} : {x} into {result}
      return %result : {result}
    }}"""


LINALG_OPS: dict[str, Callable[..., str]] = {
    BLOCK_PRODUCT: _block_product,
    CONVOLUTION: _convolution,
    EXTREMES: _extremes,
    INTEGER_PRODUCT: _integer_product,
    SPREAD: _spread,
}
"""For each op, what makes a function in MLIR from the types of its inputs, those of its results, and its attributes."""
