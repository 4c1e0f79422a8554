"""How profiles were taken, and whether two were taken alike, so that their times can be compared."""

import msgspec

from dispatchlens.comparing.backends import by_backend
from dispatchlens_hal.protocol.common import Data
from dispatchlens_hal.protocol.profiles import Profile


class Conditions(msgspec.Struct, frozen=True, kw_only=True):
    """How a profile was taken."""

    backend: str
    """The backend's name."""
    threads: int | None
    """How many threads ran the kernels."""
    cpu: str | None
    """The processor that they ran on, or null if the profile does not record it."""
    device: str | None
    """The device of IREE that they ran on."""
    data: Data
    """Whether the run used only the user's data."""
    function: str | None
    """The function that was called."""
    inputs: list[str] | None
    """The shape and type of each input, or null if the profile does not record them."""


def conditions_of(profile: Profile) -> Conditions:
    return Conditions(
        backend=profile.backend.name,
        threads=profile.backend.threads,
        cpu=profile.backend.cpu or None,
        device=profile.backend.device or None,
        data=profile.data,
        function=profile.function,
        inputs=profile.inputs,
    )


def shared_backends(before: Profile, after: Profile) -> list[tuple[Profile, Profile]]:
    """Returns the times of both profiles on each backend that both hold."""
    earlier = by_backend(before)
    return [(earlier[name], later) for name, later in by_backend(after).items() if name in earlier]


def differences_between(before: Profile, after: Profile) -> list[str]:
    """Returns a phrase such as `thread count (1 against 2)` for each condition that both record, and that differs."""
    phrases: list[str] = []
    for pair in shared_backends(before, after) or [(before, after)]:
        old, new = map(conditions_of, pair)
        settings = {
            "backend": (old.backend, new.backend),
            "thread count": (old.threads, new.threads),
            "processor": (old.cpu, new.cpu),
            "device": (old.device, new.device),
            "data": (old.data, new.data),
            "function": (old.function, new.function),
            "input sizes": tuple(None if taken.inputs is None else ", ".join(taken.inputs) for taken in (old, new)),
        }
        phrases += (
            f"{name} ({first} against {second})"
            for name, (first, second) in settings.items()
            if first != second and None not in (first, second)
        )
    return list(dict.fromkeys(phrases))
