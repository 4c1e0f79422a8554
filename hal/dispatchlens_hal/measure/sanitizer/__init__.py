"""The checks of `measure/sanitizing.py`, each of which looks at one execution of a site."""
