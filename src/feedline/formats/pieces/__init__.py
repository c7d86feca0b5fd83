"""Files as pieces that can be read alone, for `shard_by="files"`."""
