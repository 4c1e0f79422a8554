"""Results as tables and phrases, shared by the fronts. Nothing here computes a figure."""
