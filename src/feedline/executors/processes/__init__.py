"""Running calls in worker processes."""
