"""A softmax has the same FLOPs before and after IREE's code generator has decomposed it."""

import pytest

from tests.emitting import exports_in
from tests.support import compiled

ROWS = "tensor<8x64xf32>"


@pytest.mark.parametrize("phase", ["stream", "executable-configurations"])
@pytest.mark.parametrize(("result", "flops_per_element"), [("%shares", 5), ("%shifted", 6)])
def test_the_terms_count_once_whatever_follows_the_softmax(phase, result, flops_per_element):
    source = f"""func.func @main(%x: {ROWS}, %y: {ROWS}) -> {ROWS} {{
      %empty = tensor.empty() : {ROWS}
      %shares = linalg.softmax dimension(1) ins(%x : {ROWS}) outs(%empty : {ROWS}) -> {ROWS}
      %shifted = arith.addf %shares, %y : {ROWS}
      return {result} : {ROWS}
    }}"""
    exports = exports_in(compiled(source, phase))
    assert sum(sum(export.kernel.work.values()) for export in exports) == flops_per_element * 8 * 64
