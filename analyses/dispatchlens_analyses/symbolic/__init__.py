"""Expressions, shared by the sizes of host code and the bodies of kernels."""
