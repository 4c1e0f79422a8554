"""Keeps the timings that a worker has reported, so that a time limit does not cost them."""

from msgspec.structs import replace

from dispatchlens_hal.protocol.common import Data, StandIn
from dispatchlens_hal.protocol.profiles import CallTiming, Profile, SiteProfile, Status
from dispatchlens_hal.protocol.progress import ProfileBegun, Progress, ProgressNote, SiteTimed


class PartialProfile:
    """Hears the progress notes of a request, and passes them on."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress
        self._begun: Profile | None = None
        self._timed: dict[int, SiteProfile] = {}
        self._synthetic: list[StandIn] = []

    def hear(self, note: ProgressNote) -> None:
        if isinstance(note, ProfileBegun):
            self._begun = note.profile
        elif isinstance(note, SiteTimed):
            self._timed[note.site.offset] = note.site
            self._synthetic = note.synthetic
        if self._progress:
            self._progress(note)

    def stopped_at(self, offset: int | None, reason: str) -> Profile | None:
        """Returns the profile of a run that was stopped at a site, or None if it had timed nothing."""
        if self._begun is None or not self._timed:
            return None

        def final(site: SiteProfile) -> SiteProfile:
            if site.offset in self._timed:
                # How often it runs is counted only as the call goes on.
                return replace(self._timed[site.offset], calls=site.calls)
            if site.offset == offset:
                return replace(site, status=Status.FAILED, reason=reason)
            return replace(site, status=Status.SKIPPED, reason=f"{reason}, before this site was timed")

        return replace(
            self._begun,
            data=Data.SYNTHETIC if self._synthetic else Data.GIVEN,
            synthetic=self._synthetic,
            total=CallTiming(reason=reason),
            dispatches=list(map(final, self._begun.dispatches)),
        )
