"""Matches names against the globs that users write."""

import re


def matches(glob: str, name: str) -> bool:
    """Returns whether a glob matches all of a name. Only `*` (any run of characters) and `?` are special."""
    first, *after_stars = (re.escape(piece).replace(r"\?", ".") for piece in glob.split("*"))
    pattern = first
    if after_stars:
        *middle, last = after_stars
        # An atomic group for each star keeps the match linear.
        pattern += "".join(f"(?>.*?{piece})" for piece in middle)
        pattern += f".*{last}"
    return re.fullmatch(pattern, name, re.DOTALL) is not None
