"""Reads MLIR text: structure by a scanner, meaning by lark."""
