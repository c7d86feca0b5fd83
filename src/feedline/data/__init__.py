"""What the rows are: datasets, streams and their lazy transforms."""
