"""What a backend's file must provide, and the one place where such a file is loaded."""

import importlib
from typing import Protocol

from dispatchlens_hal.backends.registry import BACKENDS, BackendInfo
from dispatchlens_hal.measure.context import RunContext
from dispatchlens_hal.protocol.profiles import Profile
from dispatchlens_hal.protocol.requests import ProfileRequest


class Backend(Protocol):
    """A module that times dispatches."""

    def profile(self, context: RunContext, request: ProfileRequest, backend: BackendInfo) -> Profile:
        """Returns an entry for each selected site, timed or with a reason. `backend` is the module's own entry."""


def profile(context: RunContext, request: ProfileRequest) -> Profile:
    """Returns the profile that the requested backend makes."""
    backend = BACKENDS[request.backend]
    module: Backend = importlib.import_module(backend.module)
    return module.profile(context, request, backend)
