"""Programs for those who work on feedline."""
