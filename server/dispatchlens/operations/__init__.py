"""One file for each command: its request, its result, and the function between them.

Every function has the form `operation(workspace, request) -> result`. A front builds the `Workspace` (the file, the
settings, the worker) and the request from what the user said, and shows the result. All that is decided is decided
here, so that the fronts cannot disagree: which files are refused, which function a selection means, how many sites a
command takes. An operation raises `Error` to refuse, and never prints.

This file imports nothing, so that a command loads only what it needs.
"""
