"""The language server.

`main` builds one `LensServer` and lists what registers on it. `features/` answers the editor's queries from a
`Snapshot`, and `commands/` runs operations as jobs. The modules beside them hold the state that both share.
"""
