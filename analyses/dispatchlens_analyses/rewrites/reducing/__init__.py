"""Makes smaller versions of a program, and searches among them. Whether one still fails is for the caller to say.

The text is usually in the generic form, where an op of any dialect states its types. New ops are in the custom form.
"""
