"""What commands answer."""

from typing import NamedTuple

import msgspec

from dispatchlens.formats.json_reports import as_json
from dispatchlens_analyses.records import encode_subclass


class WrittenFiles(msgspec.Struct, frozen=True, kw_only=True):
    files: list[str]
    """The URIs of the files, with the one that the user is shown first."""


class AppliedEdit(msgspec.Struct, frozen=True, kw_only=True):
    applied: bool
    """Whether the editor has applied the edit."""


class CurrentInputs(msgspec.Struct, frozen=True, kw_only=True):
    inputs: list[str]
    """The inputs that the function has from here on."""


class Answer(NamedTuple):
    """An operation's result, what the command did in the editor, or both. With neither the answer is null."""

    result: msgspec.Struct | None = None
    effect: WrittenFiles | AppliedEdit | CurrentInputs | None = None
    supplement: msgspec.Struct | None = None  # More keys of the result.

    def to_json(self) -> object:
        """Returns one object with the result's keys, as on the command line, and those of the effect."""
        result_keys = as_json(*filter(None, (self.result, self.supplement))) if self.result else {}
        effect_keys = msgspec.to_builtins(self.effect, enc_hook=encode_subclass) if self.effect else {}
        return {**result_keys, **effect_keys} or None
