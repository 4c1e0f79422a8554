"""Changes to the text, and new modules made from it."""
