"""Figures of feedline alone, one file each, with a `measure(folder, repeats)` that yields `Figure`s."""
