"""Figures that follow from a site's time and its work."""

from typing import NamedTuple

from dispatchlens_hal.protocol.profiles import Bound, SiteProfile, Timing

# Without a measured roof, a site with more FLOPs than this for each byte counts as bound by compute.
_COMPUTE_BOUND_INTENSITY = 4


class Rate(NamedTuple):
    """How fast a site does the work that limits it: GFLOP/s for compute, and GB/s for memory."""

    bound: Bound
    per_ns: float


def typical_ns(timing: Timing) -> float | None:
    """Returns the median, or the mean where an imported profile has only that."""
    return timing.median_ns or timing.mean_ns or None


def spent_ns(site: SiteProfile) -> float:
    """Returns the time that all executions of a site take in a call. A site that has no time adds nothing."""
    return (site.in_call_ns or typical_ns(site) or 0) * (site.calls or 1)


def rate_of(site: SiteProfile) -> Rate | None:
    """Returns a site's rate, or None if its time or its work is not known."""
    time = typical_ns(site)
    if not time or site.flops is None or not site.bytes:
        return None
    is_dense = site.flops > _COMPUTE_BOUND_INTENSITY * site.bytes
    bound = site.bound or (Bound.COMPUTE if is_dense else Bound.MEMORY)
    work = site.flops if bound is Bound.COMPUTE else site.bytes
    return Rate(bound, work / time)
