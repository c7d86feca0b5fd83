"""Reading only one rank's share of a Stream, for `shard_by="files"`."""
