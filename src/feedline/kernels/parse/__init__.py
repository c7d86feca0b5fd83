"""Kernels that find records and values in the bytes of files."""
