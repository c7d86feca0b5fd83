"""The steps of a Pipeline."""
