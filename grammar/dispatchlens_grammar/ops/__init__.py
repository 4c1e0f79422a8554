"""Reads the text of one op into named fields, with one lark grammar per dialect."""
