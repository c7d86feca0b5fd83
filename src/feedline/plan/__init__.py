"""Which rows go into which step: index arithmetic, apart from all I/O."""
