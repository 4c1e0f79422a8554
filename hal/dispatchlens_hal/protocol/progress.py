"""What the worker says while it works, and how it ends a request."""

from collections.abc import Callable
from typing import Any

import msgspec

from dispatchlens_analyses.remedies import Remedy
from dispatchlens_hal.protocol.common import Place, StandIn
from dispatchlens_hal.protocol.profiles import Profile, SiteProfile


class Activity(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """The worker has started on something. A crash or a hang is blamed on the place of the last activity."""

    doing: str
    """A phrase such as "compiling" or "timing the whole call"."""
    place: Place | None = None
    done: int | None = None
    total: int | None = None


class SiteTimed(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """A first result for one site. The finished profile may refine it."""

    site: SiteProfile
    synthetic: list[StandIn] = []
    """What the run has made up so far."""


class ProfileBegun(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """A profile in which nothing is timed yet. The client fills it in if the run reaches its time limit."""

    profile: Profile


ProgressNote = Activity | SiteTimed | ProfileBegun
Progress = Callable[[ProgressNote], None]


class Success(msgspec.Struct, frozen=True, tag=True):
    """The request has been answered."""

    result: Any
    """A value of the request's result type."""


class Failure(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """The request was refused, or it failed."""

    message: str
    offset: int | None = None
    """Where the cause is in the analysed text."""
    related: tuple[int, ...] = ()
    """The offsets of other ops that take part."""
    remedy: Remedy | None = None


Reply = Activity | SiteTimed | ProfileBegun | Success | Failure
