"""Finds ops, regions and blocks in text, knowing no dialect."""
