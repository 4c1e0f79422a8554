"""Integer folds and matmuls on values of the whole range, each with numpy's answer."""

import itertools
from typing import NamedTuple

import numpy as np

from tests.support import kernel_program, type_of

FOLDS = {
    "addi": np.add,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "maxsi": np.maximum,
    "minsi": np.minimum,
    "maxui": np.maximum,
    "minui": np.minimum,
}
TERMS = {
    "value": ("%term = arith.andi %x, %x : $wide", lambda x, y: x),
    "product": ("%term = arith.muli %x, %y : $wide", np.multiply),
    "distance": ("%d = arith.subi %x, %y : $wide\n%term = math.absi %d : $wide", lambda x, y: abs(x - y)),
}
# The indices of both inputs and of the result. `k` is the loop of the fold.
LAYOUTS = {
    "rows": "mk mk m",
    "columns": "km km m",
    "whole": "k k ",
    "matvec": "mk k m",
    "matmul": "mk kn mn",
    "matmul_transpose_b": "mk nk mn",
}
SIGNS = ("ss", "su", "us", "uu")
WIDTHS = tuple(itertools.combinations_with_replacement((8, 16, 32, 64), 2))
# A fold's vector has up to 64 lanes, and a long one takes several turns.
LENGTHS = tuple(sorted({lanes + step for lanes in (4, 8, 16, 32, 64, 128, 256) for step in (-1, 0, 1)} | {24, 48, 96}))


class Fold(NamedTuple):
    op: str
    term: str
    signs: str  # How each input is extended.
    narrow: int
    wide: int
    length: int
    layout: str

    def __str__(self):
        return "-".join(map(str, self))


def random_fold(random):
    op = random.choice(["addi"] * 4 + list(FOLDS))
    term, signs, widths, length, layout = (
        random.choice(list(each)) for each in (TERMS, SIGNS, WIDTHS, LENGTHS, LAYOUTS)
    )
    return Fold(op, term, signs, *widths, length, layout)


def _values(generator, shape, fold):
    """Random bits, shaped so that each step still shows in the result. The first row holds only extremes."""
    dtype = np.dtype(f"i{fold.narrow // 8}")
    limits = np.iinfo(dtype)
    values = generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    if len(shape) > 1:
        values[0] = generator.choice(np.array([limits.min, limits.max, -1], dtype), shape[1:])
    if fold.op == "muli":
        return values | 1
    if fold.op in ("andi", "ori") and fold.term == "value":
        rare_bits = (generator.random(shape) < 4 / fold.length).astype(dtype) << (values & (fold.narrow - 1))
        return ~rare_bits if fold.op == "andi" else rare_bits
    return values


def case_of(fold):
    """Returns a program in flow IR, its inputs and its result."""
    *input_axes, result_axes = all_axes = LAYOUTS[fold.layout].split(" ")
    loops = f"{result_axes}k"
    sizes = {"m": 11, "n": 19, "k": fold.length}
    generator = np.random.default_rng(list(str(fold).encode()))
    inputs = [_values(generator, [sizes[axis] for axis in axes], fold) for axes in input_axes]

    wide = np.dtype(f"i{fold.wide // 8}")
    grid = dict(zip(loops, np.indices([sizes[axis] for axis in loops], sparse=True)))
    x, y = (
        array.view(f"{'i' if sign == 's' else 'u'}{array.itemsize}").astype(wide)[tuple(map(grid.get, axes))]
        for array, sign, axes in zip(inputs, fold.signs, input_axes)
    )
    term_text, term = TERMS[fold.term]
    terms = np.broadcast_to(term(x, y), [sizes[axis] for axis in loops])
    terms = terms.view(f"u{wide.itemsize}") if fold.op.endswith("ui") else terms
    start = {"andi": -1, "minui": -1, "minsi": np.iinfo(wide).max, "maxsi": np.iinfo(wide).min}.get(fold.op, 1)
    initial = np.array(start, wide).view(terms.dtype)
    expected = np.asarray(FOLDS[fold.op].reduce(terms, -1, terms.dtype, initial=initial)).view(wide)

    def widened(name, argument, sign):
        if fold.narrow == fold.wide:
            return f"{name} = arith.andi {argument}, {argument} : $wide"
        return f"{name} = arith.ext{sign}i {argument} : i{fold.narrow} to $wide"

    left, right, result = map(type_of, (*inputs, expected))
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(axes)})>" for axes in all_axes)
    iterators = ", ".join('"reduction"' if axis == "k" else '"parallel"' for axis in loops)
    body = f"""%start = arith.constant dense<{start}> : {result}
      %out0 = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}
          ins(%in0, %in1 : {left}, {right}) outs(%start : {result}) {{
      ^bb0(%a: i{fold.narrow}, %b: i{fold.narrow}, %so_far: $wide):
        {widened("%x", "%a", fold.signs[0])}
        {widened("%y", "%b", fold.signs[1])}
        {term_text}
        %next = arith.{fold.op} %so_far, %term : $wide
        linalg.yield %next : $wide
      }} -> {result}"""
    return kernel_program([left, right], [result], body.replace("$wide", f"i{fold.wide}")), inputs, expected
