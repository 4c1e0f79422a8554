"""The backends that time dispatches. Each is one file that follows `interface.Backend`, and an entry in `registry`."""
