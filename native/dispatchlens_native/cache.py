"""The disk cache. Entries carry a checksum, so a damaged one is a miss, and one that cannot be written is unused."""

import contextlib
import hashlib
import os
import zlib
from collections.abc import Callable
from pathlib import Path

SIZE_LIMIT = 512 << 20
_BLOCK = 4096  # What a file takes on disk at least.


def cache_folder() -> Path:
    if chosen := os.environ.get("DISPATCHLENS_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("dispatchlens")


def digest(*parts: str | bytes) -> str:
    hasher = hashlib.blake2b(digest_size=20)
    for part in parts:
        data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()


def read_entry(group: str, key: str) -> bytes | None:
    try:
        stored = (cache_folder() / group / key).read_bytes()
    except OSError:
        return None
    content = stored[4:]
    return content if stored[:4] == _checksum(content) else None


def write_entry(group: str, key: str, content: bytes) -> None:
    folder = cache_folder() / group
    draft = folder / f"{key}.{os.urandom(6).hex()}.tmp"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(_checksum(content) + content)
        draft.replace(folder / key)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()


def cached(group: str, key: str, build: Callable[[], bytes]) -> bytes:
    content = read_entry(group, key)
    if content is None:
        content = build()
        write_entry(group, key, content)
        if key.startswith("00"):  # Listing a folder is slow, so one new digest in 256 does it.
            trim(group, SIZE_LIMIT // 8)
    return content


def trim(group: str, limit: int = SIZE_LIMIT) -> None:
    """Removes the oldest entries of a group until it fits the limit."""
    with contextlib.suppress(OSError), os.scandir(cache_folder() / group) as listing:
        entries = sorted(((entry.stat().st_mtime, entry.stat().st_size, entry.path) for entry in listing), reverse=True)
        for _, size, path in entries:
            limit -= max(size, _BLOCK)
            if limit < 0:
                os.unlink(path)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(4, "little")
