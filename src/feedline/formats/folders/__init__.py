"""Folders with a file a row, and a folder a class."""
