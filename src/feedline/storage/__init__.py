"""Paths, compression, and the files that feedline writes for itself."""
