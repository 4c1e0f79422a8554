"""The device: memory, launches, and the command processor that runs them."""
