import pytest

from dispatchlens_grammar.errors import MalformedError
from dispatchlens_grammar.values.affine import map_of
from dispatchlens_grammar.values.types import bit_width


def test_a_long_affine_sum_is_applied():
    assert map_of("d0", " + ".join(["d0"] * 200)).apply([3]) == [600]


@pytest.mark.parametrize("expression", [" + ".join(["d0"] * 2000), "-" * 2000 + "d0"], ids=["sum", "negations"])
def test_an_affine_map_that_nests_too_deeply_is_malformed(expression):
    with pytest.raises(MalformedError, match="deeper than the limit"):
        map_of("d0", expression)


@pytest.mark.parametrize("depth", [2, 2000])
def test_a_complex_number_of_complex_parts_is_malformed(depth):
    with pytest.raises(MalformedError, match="is not known"):
        bit_width("complex<" * depth + "f32" + ">" * depth)
