"""A result that overflows the caches is written past them, wherever its buffer starts."""

from dataclasses import replace

import numpy as np
import pytest

from dispatchlens_analyses.kernels.ir import Nest, Store, counters_for
from dispatchlens_analyses.symbolic.building import build
from dispatchlens_hal.compiler.emit.stages import emit_module
from dispatchlens_hal.compiler.schedule import schedule
from dispatchlens_hal.compiler.target import Caches, Instruments, host_target
from tests.packed_products import Case


@pytest.mark.skipif(not host_target().is_x86, reason="only x86 gets non-temporal stores")
def test_stores_bypass_the_caches_at_any_alignment():
    case, shape = Case(), [64, 32]
    weight, scale, result = (case.operand(*each, "f32") for each in (("u4", shape), ("f32", [64, 1]), ("f32", shape)))
    row, column = point = counters_for(shape)
    store = Store(result.buffer.load(point), build("mulf", "f32", weight[point], scale[row, 0]))
    case.store(Nest([row, column], shape, [store]), np.float32(weight.array * scale.array))
    target = replace(host_target(), caches=Caches(l2_bytes=1024, l3_bytes=4096))
    scheduled = schedule(case.kernel, target)
    assert "nontemporal" in emit_module(scheduled, target, Instruments())
    room = np.zeros(case.wanted.nbytes + 128, np.uint8)
    for misalignment in (0, 4, 16):
        case.memory[-1] = room[-room.ctypes.data % 64 + misalignment :][: case.wanted.nbytes]
        np.testing.assert_array_equal(case.result(scheduled, target), case.wanted)
