"""Kernels that decode, move and resample pixels."""
