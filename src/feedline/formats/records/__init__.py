"""What CSV, JSONL, lines, TFRecord and tar share. Each supplies a `Parser`; `read` and `stream` are built on it."""
