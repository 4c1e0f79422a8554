"""Types, attributes, affine maps and constants."""
