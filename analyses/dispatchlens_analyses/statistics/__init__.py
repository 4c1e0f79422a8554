"""Counts, costs, memory and dependencies, and the reports made of them."""
