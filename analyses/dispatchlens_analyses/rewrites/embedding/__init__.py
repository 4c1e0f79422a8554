"""Rewrites stream IR so that some of its sites run object code, which stock IREE then links into the module."""
