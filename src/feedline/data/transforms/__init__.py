"""Lazy changes to rows, the same on a Dataset and on a Stream. None adds or removes a row."""
