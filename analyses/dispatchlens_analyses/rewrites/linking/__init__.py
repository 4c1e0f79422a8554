"""Merges executables into one. Their text moves as it is, but for names and ordinals.

`units` finds what can be linked, `symbols` settles the names of its members, `merging` moves them together, and
`linker` puts the result in place of the old executables.
"""

from dispatchlens_analyses.rewrites.linking.linker import link

__all__ = ["link"]
