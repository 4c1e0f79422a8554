"""The command-line tools of the user's IREE, and the parsers of what they print."""
