"""Puts the profiles of several backends side by side."""

from collections.abc import Sequence

from msgspec import UNSET
from msgspec.structs import asdict, replace

from dispatchlens_hal.backends.registry import BASELINE
from dispatchlens_hal.protocol.profiles import BackendTiming, BackendTotal, Profile, SiteProfile, Status


def side_by_side(profiles: Sequence[Profile]) -> Profile:
    """Returns the first profile, with the times of all beside its own if there are several."""
    first = profiles[0]
    if len(profiles) == 1:
        return first
    names = [profile.backend.name for profile in profiles]
    sites_by_backend = zip(*(profile.dispatches for profile in profiles))
    return replace(
        first,
        backends=[BackendTotal(**asdict(profile.backend), total=profile.total) for profile in profiles],
        dispatches=[_compared(names, sites) for sites in sites_by_backend],
    )


def with_total_of(backend: BackendTotal, profile: Profile) -> Profile:
    """Returns a profile with one more backend, which has timed the whole call but no site."""
    own = profile.backends or [BackendTotal(**asdict(profile.backend), total=profile.total)]
    return replace(profile, backends=[*own, backend])


def _compared(names: Sequence[str], sites: Sequence[SiteProfile]) -> SiteProfile:
    """Returns the first of the profiles of one site, with the times of all and the headroom."""
    timings = {name: _timing_of(site) for name, site in zip(names, sites)}
    return replace(sites[0], backends=timings, headroom_ns=_headroom(timings, sites[0].calls))


def _timing_of(site: SiteProfile) -> BackendTiming:
    return BackendTiming(
        status=site.status,
        reason=site.reason,
        min_ns=site.min_ns,
        median_ns=site.median_ns,
        samples=site.samples,
        spread=site.spread,
        noisy=site.noisy,
        commands=site.commands or None,
    )


def _headroom(timings: dict[str, BackendTiming], calls: int | None) -> float | None:
    """Returns the time that the baseline would save in a call if it ran the site as fast as the fastest backend."""
    medians = {name: timing.median_ns for name, timing in timings.items() if timing.median_ns is not None}
    if len(medians) < len(timings) or BASELINE.name not in medians:
        return None
    return round((medians[BASELINE.name] - min(medians.values())) * (calls or 1), 1)


def by_backend(profile: Profile) -> dict[str, Profile]:
    """Undoes `side_by_side`: returns a profile with the times of each backend, by its name."""
    profiles = {profile.backend.name: profile}
    for backend in profile.backends[1:] if profile.backends else ():
        sites = [_on_backend(site, backend.name) for site in profile.dispatches]
        profiles[backend.name] = replace(profile, backend=backend, total=backend.total, dispatches=sites)
    return profiles


def _on_backend(site: SiteProfile, name: str) -> SiteProfile:
    timing = (site.backends or {}).get(name, BackendTiming(status=Status.SKIPPED))
    return replace(site, **asdict(timing) | {"commands": timing.commands or UNSET}, in_call_ns=None)
