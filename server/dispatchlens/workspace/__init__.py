"""What an operation reads and writes: sources, settings, inputs and files. Nothing here knows a command."""
