"""Compiled loops: arrays in, arrays out. Import a module here inside the function that needs it: numba loads slowly."""
