"""The backends that time dispatches. Each is a function from a program and a job to a profile."""

import importlib
from typing import Protocol

from dispatchlens_analyses.model.program import Program
from dispatchlens_hal.jobs import Job, Json, Progress

_MODULES = {"numba": "dispatchlens_hal.measure.profiling", "iree": "dispatchlens_hal.backends.iree_backend"}


class Backend(Protocol):
    def profile(self, program: Program, job: Job, progress: Progress) -> Json: ...


def profile(program: Program, job: Job, progress: Progress) -> Json:
    backend: Backend = importlib.import_module(_MODULES[job.options.get("backend", "numba")])
    return backend.profile(program, job, progress)
