"""Formats that are a run of records in bytes. `read` and `stream` are built here from a format's two steps."""
