"""The commands that the user asks for, as `workspace/executeCommand`.

A command only translates: its arguments into the request of an operation, and the result into diagnostics, files and
edits. What is valid, what is chosen and every figure are the operation's business, and so are the same on the command
line. To add a command, write a function that takes an `Invocation`, and list it in `table.COMMANDS`.
"""
