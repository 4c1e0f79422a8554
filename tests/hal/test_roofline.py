"""No site is said to be above a roof, or bound by weights that it does not have."""

import numpy as np
import pytest

from dispatchlens_hal.compiler.library import KernelLibrary
from dispatchlens_hal.measure import roofline
from dispatchlens_hal.measure.roofline import SiteDemand, beats_a_roof, operations_per_lane, placed_under
from dispatchlens_hal.protocol.profiles import Bandwidth, Roofs, SiteProfile, Status
from tests.programs import LAYERS
from tests.support import compiled, kernel_program, our_profile

ROOFS = Roofs(gflops=50.0, gbytes=[Bandwidth(1 << 15, 100.0), Bandwidth(1 << 24, 40.0), Bandwidth(1 << 27, 10.0)])
NO_WEIGHTS = SiteDemand(1.0, weight_bytes=0)


def timed(flops=0, byte_count=0, in_call_ns=None):
    """Returns a site that takes 1,000 ns alone."""
    return SiteProfile(
        line=1,
        offset=0,
        symbol="@a",
        status=Status.OK,
        median_ns=1000.0,
        in_call_ns=in_call_ns,
        flops=flops,
        bytes=byte_count,
    )


@pytest.mark.parametrize(
    "site, bound, share, is_beaten",
    [
        (timed(25_000, 10_000), "compute", 0.5, False),
        (timed(52_000, 10_000), "compute", 1.0, False),
        (timed(127_000, 10_000), "memory", 0.1, True),
        (timed(0, 254_000), None, None, True),
    ],
)
def test_a_roof_that_is_beaten_does_not_bound(site, bound, share, is_beaten):
    placed = placed_under(ROOFS, site, NO_WEIGHTS)
    assert (placed.bound, placed.roof_share, beats_a_roof(ROOFS, site, NO_WEIGHTS)) == (bound, share, is_beaten)


@pytest.mark.parametrize("weight_bytes, share", [(0, None), (16_000, 0.8), (50_800, None)])
def test_weights_that_arrive_faster_than_memory_allows_are_not_cold(weight_bytes, share):
    site = timed(1000, 60_000, in_call_ns=2000.0)
    assert placed_under(ROOFS, site, SiteDemand(1.0, weight_bytes)).cold_weights == share


@pytest.mark.parametrize("element, operations", [("i8", 4), ("i16", 2), ("i32", 1), ("f16", 1)])
def test_narrow_integers_have_a_higher_roof(element, operations):
    kind = f"tensor<64x{element}>"
    kernels = KernelLibrary()
    body = f"%out0 = arith.mul{element[0]} %in0, %in0 : {kind}"
    our_profile(kernel_program([kind], [kind], body), kernels=kernels, threads=1)
    assert [operations_per_lane(kernel) for kernel in kernels._loaded.values()] == [operations]


def test_only_constants_count_as_weights(monkeypatch):
    demands = {}

    def note_demand(roofs, site, demand):
        demands[site.line] = demand.weight_bytes
        return 0.0

    monkeypatch.setattr(roofline, "_cold_share", note_demand)
    our_profile(compiled(LAYERS), threads=1)
    first, *others = demands.values()
    assert first == 16 * 24 * np.float32().itemsize
    assert others and not any(others)
