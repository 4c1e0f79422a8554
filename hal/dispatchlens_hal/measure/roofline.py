"""The roofline model: this machine's limits for arithmetic and memory, and how near a dispatch comes to them."""

import itertools
from typing import NamedTuple

import msgspec

from dispatchlens_analyses.kernels.ir import all_expressions
from dispatchlens_analyses.symbolic.nodes import walk
from dispatchlens_grammar.values.types import is_float, storage_bits
from dispatchlens_hal.compiler.dot_products import DOT_INSTRUCTIONS, DOT_OPS
from dispatchlens_hal.compiler.library import CompiledKernel, KernelLibrary
from dispatchlens_hal.compiler.target import LANE_BITS, Target, host_target
from dispatchlens_hal.measure.machine_probes import peak_gbytes, peak_gflops
from dispatchlens_hal.protocol.profiles import Bandwidth, Bound, Roofs, SiteProfile
from dispatchlens_native.cache import digest, read_entry, write_entry

_CACHE_GROUP = "machine"
_METHOD_VERSION = "3"  # Raise it when the probes change, so that stored roofs are measured again.
_WORKING_SETS = (32 << 10, 512 << 10, 4 << 20, 16 << 20, 128 << 20)
_SHARED_CACHE_FROM = 1 << 20  # Smaller working sets lie in the caches that each core has to itself.
_PRODUCTS_PER_LANE = {(each.op, each.addend): float(DOT_OPS[each.op].products) for each in DOT_INSTRUCTIONS}
_PRODUCTS_PER_LANE["multiply_add", "f64"] = 0.5
_COLD_SLOWDOWN = 1.15  # A site that is this much slower in its call than alone does not find its data in a cache.
_BOUND_FROM = 0.5  # The share of a site's time that its weights must explain.
_MARGIN = 1.1  # What is this much faster than a roof shows that the roof is too low.


class Roofline:
    """Knows this machine's roofs for each number of threads, and keeps them on disk.

    Roofs that are measured on a busy machine are too low. They are measured again when beaten, and only ever rise.
    """

    def __init__(self) -> None:
        self._kernels = KernelLibrary()
        self._roofs_by_threads: dict[int, Roofs] = {}

    def roofs(self, threads: int) -> Roofs:
        """Returns the roofs. Stored ones are used if a quick measurement of arithmetic does not beat them."""
        if threads not in self._roofs_by_threads:
            target = host_target(threads)
            gflops = peak_gflops(self._kernels, target)
            roofs = _stored_roofs(target)
            if roofs is None or gflops > _MARGIN * roofs.gflops:
                roofs = self._measure(target, roofs or Roofs(gflops=0.0, gbytes=[]), gflops)
            self._roofs_by_threads[threads] = roofs
        return self._roofs_by_threads[threads]

    def remeasure(self, threads: int) -> None:
        """Measures the roofs again, because a site has beaten them."""
        self._roofs_by_threads[threads] = self._measure(host_target(threads), self.roofs(threads))

    def _measure(self, target: Target, earlier: Roofs, recent_gflops: float = 0.0) -> Roofs:
        """Measures and stores the roofs. Each is the best of the new figure and the earlier ones."""
        gflops = max(peak_gflops(self._kernels, target), earlier.gflops, recent_gflops)
        earlier_gbytes = {bandwidth.working_set: bandwidth.gbytes for bandwidth in earlier.gbytes}
        bandwidths = []
        for size in _WORKING_SETS:
            working_set = size * target.threads if size < _SHARED_CACHE_FROM else size
            gbytes = max(peak_gbytes(self._kernels, target, working_set), earlier_gbytes.get(working_set, 0.0))
            bandwidths.append(Bandwidth(working_set, gbytes))
        roofs = Roofs(gflops=gflops, gbytes=bandwidths)
        write_entry(_CACHE_GROUP, _cache_key(target), msgspec.json.encode(roofs))
        return roofs


def _cache_key(target: Target) -> str:
    return digest(repr(target), _METHOD_VERSION)


def _stored_roofs(target: Target) -> Roofs | None:
    entry = read_entry(_CACHE_GROUP, _cache_key(target))
    return msgspec.json.decode(entry, type=Roofs) if entry else None


class SiteDemand(NamedTuple):
    """What the roofs must know of a site, besides its FLOPs and its bytes."""

    operations_per_lane: float
    """How many of its operations fit where one of f32 does."""
    weight_bytes: int


def operations_per_lane(compiled: CompiledKernel) -> float:
    """Returns how many of a kernel's operations one instruction makes, for each that it would make of f32."""
    expressions = list(walk(root for stage in compiled.schedule.stages for root in all_expressions(stage.body)))
    operations = {(expression.op, expression.type) for expression in expressions}
    for operation, products in _PRODUCTS_PER_LANE.items():
        if operation in operations:
            return products
    elements = {expression.type for expression in expressions if expression.is_data and expression.type}
    if not elements or any(map(is_float, elements)):
        return 1.0  # Narrow floats are computed in f32.
    return max(LANE_BITS / max(*map(storage_bits, elements), 8), 1.0)


def beats_a_roof(roofs: Roofs, site: SiteProfile, demand: SiteDemand) -> bool:
    """Returns whether a site is faster than the roofs allow."""
    shares = [*_roof_shares(roofs, site, demand).values(), _cold_share(roofs, site, demand)]
    return max(shares) > _MARGIN


def placed_under(roofs: Roofs, site: SiteProfile, demand: SiteDemand) -> SiteProfile:
    """Returns an entry that says which roof bounds the site, its time there, and how much of that speed it reaches.

    A roof that the site clearly beats does not bound it. Its kernel does less than the IR states, since the compiler
    has folded or hoisted arithmetic or skips loads, or else its weights come from a cache. A site that is only
    slightly faster than a roof has itself measured that roof.
    """
    cold_share = _cold_share(roofs, site, demand)
    cold_weights = round(min(cold_share, 1.0), 4) if _BOUND_FROM <= cold_share <= _MARGIN else None
    shares = {bound: share for bound, share in _roof_shares(roofs, site, demand).items() if 0 < share <= _MARGIN}
    if not shares or not site.median_ns:
        return msgspec.structs.replace(site, bound=None, roof_ns=None, roof_share=None, cold_weights=cold_weights)
    bound = max(shares, key=shares.__getitem__)
    share = min(shares[bound], 1.0)
    roof_ns = round(share * site.median_ns, 1)
    return msgspec.structs.replace(
        site, bound=bound, roof_ns=roof_ns, roof_share=round(share, 4), cold_weights=cold_weights
    )


def _roof_shares(roofs: Roofs, site: SiteProfile, demand: SiteDemand) -> dict[Bound, float]:
    """Returns the share of each roof's speed that a site reaches alone."""
    if site.flops is None or site.bytes is None or not site.median_ns:
        return {}
    return {
        Bound.COMPUTE: site.flops / site.median_ns / (roofs.gflops * demand.operations_per_lane),
        Bound.MEMORY: site.bytes / site.median_ns / _bandwidth_for(roofs, site.bytes),
    }


def _cold_share(roofs: Roofs, site: SiteProfile, demand: SiteDemand) -> float:
    """Returns the share of main memory's bandwidth at which a site reads its weights, or 0 if they are not cold."""
    if not site.in_call_ns or not site.median_ns:
        return 0.0
    *_, last_cache, main_memory = roofs.gbytes
    are_cold = demand.weight_bytes > last_cache.working_set or site.in_call_ns > _COLD_SLOWDOWN * site.median_ns
    return demand.weight_bytes / site.in_call_ns / main_memory.gbytes if are_cold else 0.0


def _bandwidth_for(roofs: Roofs, size: int) -> float:
    """Returns the bandwidth of the fastest level of memory that may still hold most of that many bytes."""
    levels = [level for level, larger in itertools.pairwise(roofs.gbytes) if size < larger.working_set]
    return max(level.gbytes for level in (*levels, roofs.gbytes[-1]))
