"""Streams made from generators, and from other streams."""
