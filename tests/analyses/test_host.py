"""The host evaluator, on programs that are small enough to work out by hand."""

import pytest

from dispatchlens_analyses.errors import ProgramError
from dispatchlens_analyses.host.arguments import Shape, given_arguments
from dispatchlens_analyses.host.dry_runs import dry_run
from dispatchlens_analyses.symbolic.nodes import unknown
from dispatchlens_analyses.symbolic.printing import expression_text
from tests.support import program

SQUARE = "%next = arith.muli %size, %size : index"
AFFINE_SQUARE = "%next = affine.apply affine_map<()[s0] -> (s0 * s0)>()[%size]"
DIGITS = """%high = arith.divui %size, %other : index
    %low = arith.remui %size, %other : index
    %next = arith.maxui %high, %low : index"""


def result_of_loop(body, turns, *arguments):
    """Returns what a dry run makes of a loop that replaces `%size` by `%next` on each turn."""
    source = program(f"""util.func public @main(%first: index, %other: index) -> index {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %turns = arith.constant {turns} : index
  %last = scf.for %turn = %c0 to %turns step %c1 iter_args(%size = %first) -> (index) {{
    {body}
    scf.yield %next : index
  }}
  util.return %last : index
}}""")
    inputs = {"main": [Shape((), "index", argument) for argument in arguments]} if arguments else None
    (result,) = dry_run(source, source.entry_point(None), inputs).results
    return result


def test_a_short_formula_is_kept():
    assert expression_text(result_of_loop("%next = arith.addi %size, %size : index", 10)) == "1024·n"


@pytest.mark.parametrize("body", [SQUARE, AFFINE_SQUARE, DIGITS], ids=["square", "affine", "digits"])
def test_a_formula_that_doubles_on_each_turn_becomes_unknown(body):
    assert result_of_loop(body, 14) is unknown("its formula is too long")


def test_a_formula_that_overflows_becomes_unknown():
    assert result_of_loop("%next = arith.muli %size, %turns : index", 100) is unknown("its formula overflows 64 bits")


@pytest.mark.parametrize("body", [SQUARE, AFFINE_SQUARE], ids=["square", "affine"])
def test_an_index_wraps_at_64_bits(body):
    low_bits = (3**256).to_bytes(64, "little")[:8]
    assert result_of_loop(body, 8, 3, 0) == int.from_bytes(low_bits, "little", signed=True)


def test_an_input_of_a_type_without_a_size_is_refused_at_its_function():
    source = program("""util.func public @main(%view: !hal.buffer_view) {
  %tensor = hal.tensor.import %view : !hal.buffer_view -> tensor<4xnone>
  util.return
}""")
    function = source.entry_point(None)
    with pytest.raises(ProgramError, match="input 0 cannot be made") as raised:
        given_arguments(function, dry_run(source, function).parameters, [Shape((4,), "none")])
    assert raised.value.op is function
