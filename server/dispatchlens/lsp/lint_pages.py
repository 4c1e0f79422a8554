"""The page that a lint's diagnostic links to. It is a file in the cache, so it needs no network."""

import functools

from dispatchlens.errors import Error
from dispatchlens.workspace.writing import write_atomically
from dispatchlens_analyses.lints import LINTS
from dispatchlens_native.cache import cache_folder


@functools.cache
def page_uri(code: str) -> str | None:
    """Writes a lint's page, and returns its URI. It is None for any other code, and if the disk refuses."""
    lint = LINTS.get(code)
    if lint is None:
        return None
    page = (
        f"# `{lint.name}` ({lint.severity})\n\n{lint.explanation}\n\n"
        f'`disabled-lints = ["{lint.name}"]` in `dispatchlens.toml` turns this lint off.\n'
    )
    path = cache_folder().absolute() / "lints" / f"{lint.name}.md"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, page.encode())
    except (OSError, Error):
        return None
    return path.as_uri()
