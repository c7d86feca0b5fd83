"""One file a workload, each with a `WORKLOAD`. `pad_short.py` runs as `pad-short`."""
