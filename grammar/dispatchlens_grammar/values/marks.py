"""The marks that stand for regions and blobs in the text of an op, which keep that text short.

A blob is a long hexadecimal string, such as the weights of a layer.
"""

import re
from typing import NamedTuple

REGION_MARK = "\x01"
_BLOB_MARK = re.compile(r'"\x02(?P<alias>[^:"]*):(?P<start>\d{1,10}):(?P<end>\d{1,10})"')


class BlobPlace(NamedTuple):
    """Where a blob is, quotes included, in the scanned text of the op that holds it."""

    alias: str
    """The alias whose definition holds the blob, or the empty string if the op itself does."""
    start: int
    end: int


def blob_mark(alias: str, start: int, end: int) -> str:
    """Returns the string that stands for a blob."""
    return f'"\x02{alias}:{start}:{end}"'


def read_blob_mark(string: str) -> BlobPlace | None:
    """Returns the place of the blob that a string stands for, or None if it is an ordinary string."""
    mark = _BLOB_MARK.fullmatch(string)
    if mark is None:
        return None
    return BlobPlace(mark["alias"], int(mark["start"]), int(mark["end"]))
