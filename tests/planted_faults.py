"""Correct programs, each with a seeded mutant that holds one fault of a known kind."""

import itertools
import random
import re
from typing import NamedTuple

import numpy as np

from tests.support import compiled, kernel_program


class Pair(NamedTuple):
    sound: str
    mutant: str
    code: str
    sound_inputs: list | None = None
    mutant_inputs: list | None = None


# Faults of the schedule, planted in what IREE makes of a chain of matrix products.


def _chain(chance):
    """Stream IR with one submission, in which each dispatch reads what the one before it wrote."""
    sizes = [chance.choice((5, 16, 24)) for _ in range(4)]
    kinds = [f"tensor<7x{size}xf32>" for size in sizes]
    weights = [f"tensor<{rows}x{columns}xf32>" for rows, columns in itertools.pairwise(sizes)]
    lines = ["%zero = arith.constant 0.0 : f32"]
    for step, (weight, kind) in enumerate(zip(weights, kinds[1:])):
        lines += [
            f"%empty{step} = tensor.empty() : {kind}",
            f"%zeros{step} = linalg.fill ins(%zero : f32) outs(%empty{step} : {kind}) -> {kind}",
            f"%x{step + 1} = linalg.matmul ins(%x{step}, %w{step} : {kinds[step]}, {weight}) outs(%zeros{step} : {kind}) -> {kind}",
        ]
    arguments = ", ".join([f"%x0: {kinds[0]}", *(f"%w{step}: {weight}" for step, weight in enumerate(weights))])
    body = "\n".join(lines)
    return compiled(f"func.func @main({arguments}) -> {kinds[-1]} {{\n{body}\nreturn %x3 : {kinds[-1]}\n}}")


def _dispatches(text):
    return re.findall(r"(?s)stream\.cmd\.dispatch .*?\n      }\n", text)


def _submission(text):
    """Returns the line that opens the submission, its timepoint, and the timepoint that it awaits."""
    return re.search(r"(%\w+) = stream\.cmd\.execute .*await\((%\w+)\).*\n", text).group(0, 1, 2)


def lost_barrier(chance):
    text = _chain(chance)
    position = chance.randrange(2)
    first, second = _dispatches(text)[position : position + 2]
    mutant = text.replace(first, "stream.cmd.concurrent {\n" + first).replace(second, second + "}\n")
    return Pair(text, mutant, "race")


def lost_await(chance):
    text = _chain(chance)
    opening, done, ready = _submission(text)
    cut = _dispatches(text)[chance.randrange(1, 3)]

    def in_two_submissions(awaited):
        second = opening.replace(f"await({ready})", f"await({awaited})")
        return text.replace(opening, opening.replace(done, "%first", 1)).replace(
            cut, "} => !stream.timepoint\n" + second + cut
        )

    return Pair(in_two_submissions("%first"), in_two_submissions(ready), "race")


def lost_host_wait(chance):
    text = _chain(chance)
    _, _, ready = _submission(text)
    return Pair(text, re.sub(r"(stream\.timepoint\.await) %\w+", rf"\1 {ready}", text), "race")


def early_release(chance):
    text = _chain(chance)
    _, done, ready = _submission(text)
    return Pair(text, text.replace(f"await({done})", f"await({ready})"), "use-after-free")


def lost_dispatch(chance):
    text = _chain(chance)
    return Pair(text, text.replace(chance.choice(_dispatches(text)[::2]), ""), "uninitialized-read")


# Faults of single bytes, in strided slices of a matrix. numpy says which slices meet.

_SHAPE = (6, 11)
_MATRIX = "!iree_tensor_ext.dispatch.tensor<readwrite:tensor<6x11xi8>>"
_RESOURCE = "!stream.resource<transient>{%size}"


def _random_slice(chance):
    def along(size):
        start = chance.randrange(size - 1)
        return range(start, chance.randrange(start + 1, size + 1), chance.randrange(1, 4))

    return tuple(map(along, _SHAPE))


def _elements(part):
    return {(row, column) for row in part[0] for column in part[1]}


def _draw(chance, is_wanted):
    while not is_wanted(_elements(part := _random_slice(chance))):
        pass
    return part


def _slice_program(steps, is_concurrent=False, workgroups=1):
    """Each step is `(mode, slice)`. It writes ones to the slice, or doubles it. A workgroup moves it down a row."""
    executables, sites = [], []
    for number, (mode, (rows, columns)) in enumerate(steps):
        kind = f"tensor<{len(rows)}x{len(columns)}xi8>"
        place = f"offsets = [%row, {columns.start}], sizes = [{len(rows)}, {len(columns)}], strides = [{rows.step}, {columns.step}]"
        value = f"%new = arith.constant dense<1> : {kind}"
        if mode == "double":
            value = f"%old = iree_tensor_ext.dispatch.tensor.load %matrix, {place} : {_MATRIX} -> {kind}\n%new = arith.addi %old, %old : {kind}"
        executables.append(f"""stream.executable private @step{number} {{
  stream.executable.export public @run workgroups() -> (index, index, index) {{
    %one = arith.constant 1 : index
    %count = arith.constant {workgroups} : index
    stream.return %count, %one, %one : index, index, index
  }}
  builtin.module {{
    func.func @run(%binding: !stream.binding) {{
      %start = arith.constant 0 : index
      %top = arith.constant {rows.start} : index
      %id = {"stream.dispatch.workgroup.id[0]" if workgroups > 1 else "arith.constant 0"} : index
      %row = arith.addi %top, %id : index
      %matrix = stream.binding.subspan %binding[%start] : !stream.binding -> {_MATRIX}
      {value}
      iree_tensor_ext.dispatch.tensor.store %new, %matrix, {place} : {kind} -> {_MATRIX}
      return
    }}
  }}
}}
""")
        sites.append(f"stream.cmd.dispatch @step{number}::@run {{ rw %bytes[%start for %size] : {_RESOURCE} }}\n")
    commands = "stream.cmd.concurrent {\n" + "".join(sites) + "}" if is_concurrent else "".join(sites)
    return f"""{"".join(executables)}util.func public @main() {{
  %start = arith.constant 0 : index
  %size = arith.constant 66 : index
  %memory = stream.resource.alloc uninitialized : {_RESOURCE}
  %done = stream.cmd.execute with(%memory as %bytes: {_RESOURCE}) {{
{commands}
  }} => !stream.timepoint
  util.return
}}
"""


def slices_share_a_byte(chance):
    first = _draw(chance, lambda elements: 3 < len(elements) < 20)
    apart = _draw(chance, lambda elements: len(elements) > 3 and not elements & _elements(first))
    meeting = _draw(chance, lambda elements: len(elements) > 3 and len(elements & _elements(first)) == 1)
    sound, mutant = (
        _slice_program([("write", first), ("write", second)], is_concurrent=True) for second in (apart, meeting)
    )
    return Pair(sound, mutant, "race")


def slice_reads_an_unwritten_byte(chance):
    written = _draw(chance, lambda elements: len(elements) > 8)
    inside = _draw(chance, lambda elements: len(elements) > 1 and elements <= _elements(written))
    beyond = _draw(chance, lambda elements: len(elements) > 1 and len(elements - _elements(written)) == 1)
    sound, mutant = (_slice_program([("write", written), ("double", read)]) for read in (inside, beyond))
    return Pair(sound, mutant, "uninitialized-read")


def workgroups_share_a_row(chance):
    _, columns = _random_slice(chance)
    sound, mutant = (_slice_program([("write", (range(0, 2 * step, step), columns))], workgroups=3) for step in (3, 2))
    return Pair(sound, mutant, "race")


# Faults of values, which one element of the input sets off. None of them shows in the output.

_NAN_MAKERS = {"math.sqrt %in0": -1, "math.log %in0": -1, "arith.divf %in0, %in0": 0}
_INF_MAKERS = {"math.exp %in0": 100, "arith.mulf %in0, %in0": 1e30, "arith.divf %ones, %in0": 0}
_SWALLOWERS = (
    "%out0 = arith.minnumf %made, %ones : $",
    "%below = arith.cmpf olt, %made, %ones : $\n%out0 = arith.uitofp %below : $i1 to $",
    "%whole = arith.fptosi %made : $ to $i32\n%out0 = arith.sitofp %whole : $i32 to $",
)


def _with_one_bad_element(chance, size, dtype, good, bad):
    sound = np.full(size, good, dtype)
    mutant = sound.copy()
    mutant[chance.randrange(size)] = bad
    return [sound], [mutant]


def _on_vectors(body, size, element):
    kind = f"tensor<{size}x{element}>"
    body = re.sub(r"\$(i\d+)", rf"tensor<{size}x\1>", body).replace("$", kind)
    return kernel_program([kind], [kind], body)


def _swallowed(chance, makers, code):
    size = chance.randrange(1, 200)
    maker = chance.choice(sorted(makers))
    text = _on_vectors(
        f"%ones = arith.constant dense<1.0> : $\n%made = {maker} : $\n{chance.choice(_SWALLOWERS)}", size, "f32"
    )
    return Pair(text, text, code, *_with_one_bad_element(chance, size, np.float32, 2, makers[maker]))


def swallowed_nan(chance):
    return _swallowed(chance, _NAN_MAKERS, "first-nan")


def swallowed_inf(chance):
    return _swallowed(chance, _INF_MAKERS, "first-inf")


def half_sum_overflows_midway(chance):
    """The whole sum is 0, so an f32 accumulator would never see the overflow."""
    size = 2 * chance.randrange(8, 40)
    left, right, result = f"tensor<3x{size}xf16>", f"tensor<{size}x5xf16>", "tensor<3x5xf16>"
    body = f"""%zero = arith.constant 0.0 : f16
%zeros = linalg.fill ins(%zero : f16) outs(%empty0 : {result}) -> {result}
%out0 = linalg.matmul ins(%in0, %in1 : {left}, {right}) outs(%zeros : {result}) -> {result}"""
    text = kernel_program([left, right], [result], body)
    signs = np.repeat([1, -1], size // 2)[:, None] * np.ones((size, 5))
    sound, mutant = ([np.full((3, size), value, np.float16), signs.astype(np.float16)] for value in (100, 20_000))
    return Pair(text, text, "first-inf", sound, mutant)


def index_past_the_end(chance):
    size = chance.randrange(2, 100)
    body = """%out0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]} ins(%in0 : $) outs(%empty0 : $) {
^bb0(%id: i32, %unused: i32):
  %index = arith.index_cast %id : i32 to index
  %found = tensor.extract %in0[%index] : $
  linalg.yield %found : i32
} -> $"""
    text = _on_vectors(body, size, "i32")
    return Pair(
        text, text, "out-of-bounds", *_with_one_bad_element(chance, size, np.int32, size - 1, chance.choice((-1, size)))
    )


def zero_divisor(chance):
    size = chance.randrange(1, 100)
    text = _on_vectors(f"%out0 = arith.{chance.choice(('divsi', 'remui'))} %in0, %in0 : $", size, "i32")
    return Pair(text, text, "division-by-zero", *_with_one_bad_element(chance, size, np.int32, 3, 0))


KINDS = (
    lost_barrier,
    lost_await,
    lost_host_wait,
    early_release,
    lost_dispatch,
    slices_share_a_byte,
    slice_reads_an_unwritten_byte,
    workgroups_share_a_row,
    swallowed_nan,
    swallowed_inf,
    half_sum_overflows_midway,
    index_past_the_end,
    zero_divisor,
)


def planted(kind, seed):
    return kind(random.Random(f"{kind.__name__} {seed}"))
