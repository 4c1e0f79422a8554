import gc
import itertools
import operator
import weakref

from hypothesis import given
from hypothesis import strategies as st

from dispatchlens_analyses.symbolic.nodes import bounds, maximum, minimum, symbol, unknown, variable
from dispatchlens_analyses.symbolic.printing import expression_text
from dispatchlens_analyses.symbolic.sizes import evaluate
from dispatchlens_analyses.units import byte_size, duration, flop_count
from tests.support import EXAMPLES, program

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
TREES = st.recursive(
    st.sampled_from(["i", "j"]) | st.integers(-6, 12),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "-", "*", "min", "max"]), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, st.integers(1, 12))
    ),
    max_leaves=10,
)


def build(tree, leaves, least, greatest):
    if not isinstance(tree, tuple):
        return leaves.get(tree, tree)
    return {**OPERATORS, "min": least, "max": greatest}[tree[0]](
        *(build(each, leaves, least, greatest) for each in tree[1:])
    )


@given(TREES)
def test_simplified_index_arithmetic_equals_pythons(tree):
    i, j = variable(4), variable(6)
    simplified = build(tree, {"i": i, "j": j}, minimum, maximum)
    for first, second in itertools.product(range(4), range(6)):
        wanted = build(tree, {"i": first, "j": second}, min, max)
        assert evaluate(simplified, {i: first, j: second}) == wanted
        assert bounds(simplified)[0] <= wanted <= bounds(simplified)[1]


def test_expressions_read_as_polynomials():
    n = symbol("n")
    assert expression_text((n * 2 + 1) * (n * 2 - 1)) == "4·n² - 1"
    assert byte_size(n * unknown("why")) == "? B"


def test_units():
    assert (flop_count(150_994_944), byte_size(3_250_585), duration(999.7)) == ("151 MFLOP", "3.1 MiB", "1 µs")


def test_expressions_do_not_keep_their_document_alive():
    source = program((EXAMPLES / "hidden_nan.stream.mlir").read_text())
    assert all(source.export_at(site).footprints for site in source.sites)
    document = weakref.ref(source.chunk.document)
    del source
    gc.collect()
    assert document() is None
