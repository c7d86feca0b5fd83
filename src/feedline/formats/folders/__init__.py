"""Formats in which each file is a row, and each folder is a class."""
