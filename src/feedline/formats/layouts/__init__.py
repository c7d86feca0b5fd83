"""Which of the files that a source names are its data."""
