"""From cells of text to typed columns: what CSV and JSON share."""
