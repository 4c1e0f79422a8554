"""Which edits of an input program hide a timing until IREE has compiled the new text."""

import pytest

from dispatchlens.lsp.neighbourhoods import Neighbourhoods, neighbourhood_digest
from dispatchlens.lsp.snapshots import program_at
from dispatchlens_grammar.document import Document

T = "tensor<8x8xf32>"


def product(result, left, right="%w"):
    return f"  {result} = linalg.matmul ins({left}, {right} : {T}, {T}) outs(%zeros : {T}) -> {T}\n"


def layer(number):
    """A layer with a residual connection, which joins it to all others by elementwise ops."""
    return (
        f"{product(f'%p{number}', f'%x{number}')}  %a{number} = math.tanh %p{number} : {T}\n"
        f"  %x{number + 1} = arith.addf %a{number}, %x{number} : {T}\n"
    )


PROGRAM = f"""util.global private @scale = dense<2.0> : {T}
func.func @main(%x0: {T}, %w: {T}, %y: {T}) -> ({T}, {T}) {{
  %zeros = arith.constant dense<0.0> : {T}
{"".join(map(layer, range(6)))}  %scale = util.global.load @scale : {T}
  %scaled = arith.mulf %x6, %scale : {T}
  %apart = math.exp %y : {T}
  return %scaled, %apart : {T}, {T}
}}
"""


def op_named(text, name):
    (chunk,) = Document(text.encode()).chunks
    return chunk.op_at(text.index(f"{name} = "))


def stays(name, old, new, program=PROGRAM):
    op = op_named(program, name)
    roots = {each.start for each in op.anchor.chunk.walk() if each.name in ("linalg.matmul", "math.exp")}
    before = Neighbourhoods(program_at(op), roots).around(op)
    assert old in program
    edited = op_named(program.replace(old, new), name)
    return neighbourhood_digest(program_at(edited), edited, before.steps) == before.digest


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("%p3", "math.tanh %p0", "math.sin %p0"),
        ("%p3", "math.tanh %p5", "math.sin %p5"),
        ("%p3", "%a3", "%renamed"),
        ("%p3", "  %apart =", f"{product('%new', '%y')}  %apart ="),
        ("%p3", "  %apart =", "  %half_typed = arith.ad\n  %apart ="),
        ("%p3", "dense<2.0>", "dense<1.0>"),
        ("%p5", "math.exp", "math.log"),
        ("%apart", "math.tanh", "math.sin"),
    ],
)
def test_a_timing_stays_through_an_edit_beyond_the_next_dispatch(name, old, new):
    assert stays(name, old, new)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("%p3", "math.tanh %p3", "math.sin %p3"),
        ("%p3", "math.tanh %p2", "math.sin %p2"),
        ("%p3", "%a3, %x3", "%a3, %y"),
        ("%p3", "ins(%x3, %w", "ins(%x3, %x3"),
        ("%p3", "dense<0.0>", "dense<1.0>"),
        ("%p3", "math.exp %y", "math.exp %a3"),
        ("%p3", "return %scaled, %apart", "return %scaled, %p3"),
        ("%p5", "dense<2.0>", "dense<1.0>"),
        ("%apart", "  return %scaled, %apart", f"  %more = math.sin %apart : {T}\n  return %scaled, %more"),
    ],
)
def test_it_goes_with_an_edit_that_may_change_its_kernel(name, old, new):
    assert not stays(name, old, new)


def test_neighbours_are_followed_through_calls():
    called = PROGRAM.replace("func.func @main", "func.func private @layers") + (
        f"""func.func @main(%x: {T}) -> {T} {{
  %before = math.cos %x : {T}
  %both:2 = call @layers(%before, %x, %x) : ({T}, {T}, {T}) -> ({T}, {T})
  %after = math.erf %both#0 : {T}
  return %after : {T}
}}"""
    )
    assert stays("%p3", "math.cos", "math.sin", called) and not stays("%p0", "math.cos", "math.sin", called)
    assert stays("%p3", "math.erf", "math.sin", called) and not stays("%p5", "math.erf", "math.sin", called)


def test_it_goes_with_any_edit_that_its_dynamic_sizes_may_come_from():
    dynamic = PROGRAM.replace("8x8", "?x?")
    assert not stays("%p3", "math.tanh %p0", "math.sin %p0", dynamic)
    assert not stays("%p3", "%x0: tensor<?x?xf32>, %w", "%w: tensor<?x?xf32>, %x0", dynamic)
    assert stays("%p3", "math.tanh %p5", "math.sin %p5", dynamic)
