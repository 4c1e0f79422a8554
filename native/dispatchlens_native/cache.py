"""The disk cache: a folder for each group of entries, and a file for each entry.

An entry carries a checksum, so a damaged one is a miss. A cache that cannot be written is only slower.
"""

import contextlib
import hashlib
import os
import zlib
from collections.abc import Callable
from pathlib import Path

SIZE_LIMIT = 512 << 20
"""The most bytes that a group keeps."""

_SMALL_GROUP_LIMIT = SIZE_LIMIT // 8
_DISK_BLOCK_BYTES = 4096  # What a file takes on disk at least.
_DIGEST_BYTES = 20
_CHECKSUM_BYTES = 4
# Listing a folder is slow, so only the one new key in 256 that starts like this trims its group.
_TRIMMING_KEY_PREFIX = "00"


def cache_folder() -> Path:
    """Returns the folder that `DISPATCHLENS_CACHE_DIR` names, or else the platform's cache folder for us."""
    if chosen := os.environ.get("DISPATCHLENS_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("dispatchlens")


def digest(*parts: str | bytes) -> str:
    """Returns a hexadecimal hash of the parts, and of where each one ends."""
    hasher = hashlib.blake2b(digest_size=_DIGEST_BYTES)
    for part in parts:
        data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()


def read_entry(group: str, key: str) -> bytes | None:
    """Returns the content of an entry, or None if it is missing or damaged."""
    try:
        stored = (cache_folder() / group / key).read_bytes()
    except OSError:
        return None
    content = stored[_CHECKSUM_BYTES:]
    if stored[:_CHECKSUM_BYTES] != _checksum(content):
        return None
    return content


def write_entry(group: str, key: str, content: bytes) -> bool:
    """Stores an entry, and returns whether the disk allowed it. Another process sees all of it or nothing."""
    folder = cache_folder() / group
    draft = folder / f"{key}.{os.urandom(6).hex()}.tmp"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(_checksum(content) + content)
        draft.replace(folder / key)
    except OSError:
        return False
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
    return True


def cached(group: str, key: str, build: Callable[[], bytes]) -> bytes:
    """Returns the content of an entry, which `build` makes if it is not stored. The key is a `digest`."""
    content = read_entry(group, key)
    if content is None:
        content = build()
        write_entry(group, key, content)
        if key.startswith(_TRIMMING_KEY_PREFIX):
            trim(group, _SMALL_GROUP_LIMIT)
    return content


def trim(group: str, limit: int = SIZE_LIMIT) -> None:
    """Removes the oldest entries of a group until it takes no more than `limit` bytes."""
    with contextlib.suppress(OSError), os.scandir(cache_folder() / group) as listing:
        files = (entry for entry in listing if entry.is_file())
        newest_first = sorted(files, key=lambda entry: entry.stat().st_mtime, reverse=True)
        bytes_so_far = 0
        for entry in newest_first:
            bytes_so_far += max(entry.stat().st_size, _DISK_BLOCK_BYTES)
            if bytes_so_far > limit:
                os.unlink(entry.path)


def _checksum(content: bytes) -> bytes:
    # Starting from 1 keeps a file of zeros from passing as an empty entry.
    return zlib.crc32(content, 1).to_bytes(_CHECKSUM_BYTES, "little")
