"""Random linalg.generic kernels, each with numpy's answer. The data is small integers, so every order of summing agrees."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from tests.support import kernel_program, tensor

TYPES = {
    "f32": np.float32,
    "f64": np.float64,
    "i32": np.int32,
    "i64": np.int64,
    "i8": np.int8,
    "i16": np.int16,
    "f16": np.float16,
}
SIZES = (1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 31, 33, 48, 64, 65, 100, 129, 300)
OPS = {
    "add": ("addf", "addi", np.add),
    "sub": ("subf", "subi", np.subtract),
    "mul": ("mulf", "muli", np.multiply),
    "max": ("maximumf", "maxsi", np.maximum),
    "min": ("minimumf", "minsi", np.minimum),
}


class Generated(NamedTuple):
    text: str  # Flow IR.
    source: str  # The same as an input program.
    dynamic_source: str
    inputs: list
    expected: np.ndarray


def _depthwise(random):
    """The extents, kept dimensions and maps of a window over rows and columns, with the channels first or last."""
    extents = [*(random.choice(SIZES[:13]) for _ in range(3)), random.randint(1, 3), random.randint(2, 7)]
    kept, stride = random.choice(([0, 1, 2], [2, 0, 1])), random.randint(1, 2)
    image = [[(each, stride), (each + 3, 1)] if each < 2 else [(each, 1)] for each in kept]
    return extents, kept, [image, [[(each, 1)] for each in random.choice(([2, 3, 4], [3, 4, 2], [3, 4]))]]


def _any_nest(random):
    extents = [random.choice(SIZES) for _ in range(random.randint(1, 5))]
    while math.prod(extents) > 400_000:
        extents[random.randrange(len(extents))] = random.choice(SIZES[:8])
    dimensions = list(range(len(extents)))
    kept = random.sample(dimensions, random.randint(max(len(extents) - 2, 0), len(extents)))
    kept = kept if random.random() < 0.4 else sorted(kept)
    reduced = [each for each in dimensions if each not in kept]

    # Each result of a map is a list of (dimension, factor): one alone, or a sliding window.
    maps = [
        [[(each, 1)] for each in random.sample(dimensions, random.randint(max(len(extents) - 2, 0), len(extents)))]
        for _ in range(random.choice((1, 2, 2, 2, 3)))
    ]
    maps[0] += [[(each, 1)] for each in reduced if not any([(each, 1)] in results for results in maps)]
    if reduced and kept and random.random() < 0.3:
        maps.append(
            [
                [(kept[0], random.randint(1, 3)), (reduced[0], random.randint(1, 2))],
                *([(each, 1)] for each in kept[1:2]),
            ]
        )
        maps = maps[::-1]
    return extents, kept, maps


def generate(random, outlier=None):
    """Returns a kernel. With an `outlier`, it computes in floats, and one element of one input has that value."""
    extents, kept, maps = (_depthwise if random.random() < 0.2 else _any_nest)(random)
    dimensions = list(range(len(extents)))
    reduced = tuple(each for each in dimensions if each not in kept)
    wide = random.choice(["f32", "f32", "f32", "f64", *(["i32", "i32", "i64"] if outlier is None else [])])
    is_float, grid = wide[0] == "f", np.indices(extents, sparse=True)
    elements = [random.choice([wide, wide, *(["f16"] if is_float else ["i8", "i8", "i16"])]) for _ in maps]
    shapes = [
        [sum((extents[each] - 1) * factor for each, factor in result) + 1 for result in results] for results in maps
    ]
    arrays = [
        np.random.default_rng(random.getrandbits(32)).integers(-2, 3, shape).astype(TYPES[element])
        for shape, element in zip(shapes, elements)
    ]
    if outlier is not None:
        array = random.choice(arrays)
        # A last element is what the lanes and rows beyond the end of a loop repeat.
        array.flat[random.choice((-1, random.randrange(array.size)))] = outlier

    lines, names, values = [], (f"%v{number}" for number in itertools.count()), []

    def emit(text):
        lines.append(f"{(name := next(names))} = {text}")
        return name

    def combined(op, left, right):
        return emit(f"arith.{OPS[op][not is_float]} {left[0]}, {right[0]} : {wide}"), OPS[op][2](left[1], right[1])

    for place, (results, array, element) in enumerate(zip(maps, arrays, elements)):
        name = (
            f"%a{place}"
            if element == wide
            else emit(f"arith.{'extf' if is_float else 'extsi'} %a{place} : {element} to {wide}")
        )
        values.append(
            (
                name,
                array[tuple(sum(grid[each] * factor for each, factor in result) for result in results)].astype(
                    TYPES[wide]
                ),
            )
        )
    if random.random() < 0.2:
        axis = random.choice(dimensions)
        lines.append("%three = arith.constant 3 : index")
        index = emit(f"linalg.index {axis} : index")
        index = emit(f"arith.remui {index}, %three : index")
        index = emit(f"arith.index_cast {index} : index to i64")
        index = index if wide == "i64" else emit(f"arith.{'sitofp' if is_float else 'trunci'} {index} : i64 to {wide}")
        values.append((index, (grid[axis] % 3).astype(TYPES[wide])))
    while len(values) > 1:
        values.append(
            combined(
                "mul" if len(values) == 2 and random.random() < 0.7 else random.choice(list(OPS)),
                values.pop(0),
                values.pop(0),
            )
        )
    op, start = random.choice(["add", "add", "add", "max", "min"]), random.choice((0, 0, 1))
    result = combined(op, ("%so_far", 0), values[0])[0]
    expected = (
        OPS[op][2]
        .reduce(np.broadcast_to(values[0][1], extents), reduced, TYPES[wide], initial=start)
        .transpose([sorted(kept).index(each) for each in kept])
    )

    def affine(results):
        listed = ", ".join(
            " + ".join(f"d{each} * {factor}".removesuffix(" * 1") for each, factor in result) for result in results
        )
        return f"affine_map<({', '.join(f'd{each}' for each in dimensions)}) -> ({listed})>"

    def body(kinds, out):
        return f"""%start = arith.constant {float(start) if is_float else start} : {wide}
      %filled = linalg.fill ins(%start : {wide}) outs(%empty0 : {out}) -> {out}
      %out0 = linalg.generic {{indexing_maps = [{", ".join(map(affine, [*maps, [[(each, 1)] for each in kept]]))}],
        iterator_types = [{", ".join('"parallel"' if each in kept else '"reduction"' for each in dimensions)}]}}
        ins({", ".join(f"%in{place}" for place in range(len(kinds)))} : {", ".join(kinds)}) outs(%filled : {out}) {{
      ^bb0({"".join(f"%a{place}: {element}, " for place, element in enumerate(elements))}%so_far: {wide}):
        {(chr(10) + " " * 8).join(lines)}
        linalg.yield {result} : {wide}
      }} -> {out}"""

    def source(dynamic):
        """A dimension can be dynamic if an input gives its length."""
        holders = {
            result[0][0]: (place, axis)
            for place, results in enumerate(maps)
            for axis, result in enumerate(results)
            if len(result) == 1 and result[0][0] in dynamic
        }
        kinds = [
            tensor(
                ["?" if any(each in holders for each, _ in result) else size for result, size in zip(results, shape)],
                element,
            )
            for results, shape, element in zip(maps, shapes, elements)
        ]
        out = tensor(["?" if each in holders else extents[each] for each in kept], wide)
        sizes = "".join(
            f"%axis{each} = arith.constant {axis} : index\n%size{each} = tensor.dim %in{place}, %axis{each} : {kinds[place]}\n"
            for each, (place, axis) in holders.items()
        )
        empty = f"%empty0 = tensor.empty({', '.join(f'%size{each}' for each in kept if each in holders)}) : {out}"
        return f"func.func @main({', '.join(f'%in{place}: {kind}' for place, kind in enumerate(kinds))}) -> {out} {{\n{sizes}{empty}\n{body(kinds, out)}\nreturn %out0 : {out}\n}}"

    kinds, out = list(map(tensor, shapes, elements)), tensor(expected.shape, wide)
    return Generated(
        kernel_program(kinds, [out], body(kinds, out)),
        source(()),
        source(random.sample(dimensions, random.randint(1, len(dimensions)))),
        arrays,
        np.asarray(expected),
    )
