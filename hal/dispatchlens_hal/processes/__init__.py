"""Child processes and temporary folders, which end with the process that made them."""
