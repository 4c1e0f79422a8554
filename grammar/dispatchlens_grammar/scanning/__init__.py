"""Finds ops, regions and blocks in text, knowing no dialect.

`lexing`, `lookahead`, `tables`, `brackets` and `scanner` are written in the subset of Python that numba compiles: they
pass only integers and tables, and they share one namespace once compiled. The same source is interpreted for small
files.
"""
