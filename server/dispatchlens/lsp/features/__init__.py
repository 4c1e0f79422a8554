"""The handlers of the editor's requests and notifications. None of them runs the user's program.

A feature is a module with a function `register(server)`, and an entry in `main.FEATURES`.
"""
