"""The file that `profile --save` writes, and that `diff` and `report --baseline` read."""

from collections.abc import Iterator

import msgspec

from dispatchlens.comparing.backends import by_backend
from dispatchlens.comparing.outlines import Outline
from dispatchlens.errors import UsageError
from dispatchlens_analyses.records import decode_line
from dispatchlens_grammar.decoding import to_utf8
from dispatchlens_grammar.text import Text
from dispatchlens_hal.protocol.profiles import Profile

FORMAT = "dispatchlens-profile"
VERSION = 1

_SNIFFED_BYTES = 200
_LARGEST_FIGURE = 1e30


class SavedProfile(Profile, frozen=True, kw_only=True):
    """A profile with the outline of its program, so that two can be compared without their IR."""

    format: str = FORMAT
    """The word `dispatchlens-profile`."""
    version: int = VERSION
    """The version of this format."""
    program: Outline
    """What a comparison needs to know of the program."""


class _Header(msgspec.Struct):
    format: object = None
    version: object = None


def starts_as_json_object(content: Text) -> bool:
    """Returns whether a file is JSON rather than IR, which has a brace first only if it starts with `{-#`."""
    head = to_utf8(content[:_SNIFFED_BYTES]).lstrip()
    return head.startswith(b"{") and not head.startswith(b"{-#")


def parse_saved(content: bytes, name: str) -> SavedProfile:
    """Returns the profile in the content of the file `name`. Raises `UsageError` if it is none."""
    text = to_utf8(content)
    refusal = f"{name} is not a saved profile"
    try:
        header = msgspec.json.decode(text, type=_Header)
        if header.format != FORMAT:
            raise UsageError(f"{refusal}: write one with `dispatchlens profile --save`")
        if header.version != VERSION:
            raise UsageError(f"{refusal}: its version is {header.version}, and this release reads version {VERSION}")
        saved = msgspec.json.decode(text, type=SavedProfile, dec_hook=decode_line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{refusal}: {error}") from None
    for figure in _compared_figures(saved):
        if figure is not None and not 0 <= figure < _LARGEST_FIGURE:
            raise UsageError(f"{refusal}: {str(figure)[:40]} is no count and no time")
    return saved


def _compared_figures(saved: SavedProfile) -> Iterator[float | None]:
    yield saved.backend.threads
    yield from msgspec.structs.astuple(saved.program.totals)
    for site in saved.program.sites:
        yield from (site.offset, site.flops, site.bytes)
    yield from (site.calls for site in saved.dispatches)
    for profile in by_backend(saved).values():
        for timing in (profile.total, *profile.dispatches):
            yield from (timing.median_ns, timing.spread)
