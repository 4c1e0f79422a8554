"""`bisect`: runs the dumps of a kernel on the operands of its site, and names the first wrong one."""
