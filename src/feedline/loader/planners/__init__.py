"""Planners turn a position into tasks: one for a Dataset, one for a Stream."""
