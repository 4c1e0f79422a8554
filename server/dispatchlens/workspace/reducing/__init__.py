"""Tries the smaller programs of `reduce` with IREE's tools, or with the user's command."""
