"""Memory that two segments share is fused away only if no value passes through it from one to the other."""

import numpy as np
import pytest

from tests.hal.test_graphs import run_as_graphs
from tests.support import job

KERNEL = """
stream.executable private @double {
  stream.executable.export public @double workgroups() -> (index, index, index) {
    %c1 = arith.constant 1 : index
    stream.return %c1, %c1, %c1 : index, index, index
  }
  builtin.module {
    func.func @double(%from: !stream.binding, %to: !stream.binding) {
      %c0 = arith.constant 0 : index
      %in = stream.binding.subspan %from[%c0] : !stream.binding -> READ
      %out = stream.binding.subspan %to[%c0] : !stream.binding -> WRITE
      %x = iree_tensor_ext.dispatch.tensor.load %in, offsets = [0], sizes = [16], strides = [1] : READ -> tensor<16xf32>
      %y = arith.addf %x, %x : tensor<16xf32>
      iree_tensor_ext.dispatch.tensor.store %y, %out, offsets = [0], sizes = [16], strides = [1] : tensor<16xf32> -> WRITE
      return
    }
  }
}"""
TYPES = {"%x": "!stream.resource<external>{%c64}", "%slab": "!stream.resource<transient>{%c64}"}
TYPES["%y"] = TYPES["%x"]


def segment(number, awaited, *moves):
    """A submission that doubles from one resource to another for each move, and a wait for it."""
    captures = ", ".join(f"{name} as {name}_in: {kind}" for name, kind in TYPES.items())
    commands = "\n".join(
        f"stream.cmd.dispatch @double::@double {{ ro {source}_in[%c0 for %c64] : {TYPES[source]},"
        f" wo {target}_in[%c0 for %c64] : {TYPES[target]} }}"
        for source, target in moves
    )
    return f"""%done{number} = stream.cmd.execute await({awaited}) => with({captures}) {{
      {commands}
    }} => !stream.timepoint
    %seen{number} = stream.timepoint.await %done{number} => %y : {TYPES["%y"]}"""


def module(second_moves):
    kernel = KERNEL.replace("READ", "!iree_tensor_ext.dispatch.tensor<readonly:tensor<16xf32>>")
    return f"""{kernel.replace("WRITE", "!iree_tensor_ext.dispatch.tensor<writeonly:tensor<16xf32>>")}
    util.func public @main(%view: !hal.buffer_view) -> !hal.buffer_view {{
      %c0 = arith.constant 0 : index
      %c64 = arith.constant 64 : index
      %x = stream.tensor.import %view : !hal.buffer_view -> tensor<16xf32> in {TYPES["%x"]}
      %y, %has_y = stream.resource.alloca uninitialized : {TYPES["%y"]} => !stream.timepoint
      %slab, %has_slab = stream.resource.alloca uninitialized await(%has_y) => {TYPES["%slab"]} => !stream.timepoint
      {segment(0, "%has_slab", ("%x", "%slab"), ("%slab", "%y"))}
      {segment(1, "%done0", *second_moves)}
      %freed = stream.resource.dealloca await(%done1) => %slab : {TYPES["%slab"]} => !stream.timepoint
      %result = stream.tensor.export %seen1 : tensor<16xf32> in {TYPES["%y"]} -> !hal.buffer_view
      util.return %result : !hal.buffer_view
    }}"""


@pytest.mark.parametrize(
    ("second_moves", "factor", "is_fused"),
    [([("%y", "%slab"), ("%slab", "%y")], 16, True), ([("%slab", "%slab"), ("%slab", "%y")], 8, False)],
)
def test_a_slab_is_a_segments_own_unless_another_reads_what_it_left(second_moves, factor, is_fused):
    x = np.arange(16, dtype=np.float32)
    (result,), steps = run_as_graphs(job(module(second_moves), [x], threads=2))
    np.testing.assert_array_equal(result, factor * x)
    assert len(steps) == (3 if is_fused else 4)  # The second segment overwrites its own input, and so keeps two steps.
