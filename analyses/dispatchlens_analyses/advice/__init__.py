"""Says what to change in a program's flags.

Advice is given only if `benchmarks/advice.py` shows a gain on a real model, and only for the targets measured there.
"""
