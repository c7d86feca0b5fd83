"""Formats that Arrow reads."""
