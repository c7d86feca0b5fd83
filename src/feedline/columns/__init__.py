"""What a block of rows looks like in memory, and how it is gathered, collated and padded."""
