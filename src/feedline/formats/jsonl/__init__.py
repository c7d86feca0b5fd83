"""JSON Lines, and JSON lists of objects."""
