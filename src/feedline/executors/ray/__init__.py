"""Running calls on a Ray cluster."""
