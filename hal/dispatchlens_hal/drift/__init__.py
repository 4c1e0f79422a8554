"""`verify --against`: records the tensors of two programs, pairs them, and finds where their values diverge."""
