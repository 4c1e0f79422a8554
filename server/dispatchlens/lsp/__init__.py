"""The language server.

`main` builds one `LensServer` and lists what registers on it. `features/` answers the editor's questions and executes
nothing, and `commands/` does what the user asks for. The modules beside them hold the state that both share.
"""
