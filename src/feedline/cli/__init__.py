"""The `feedline` command, for looking at data. Nothing here is a Python API."""
