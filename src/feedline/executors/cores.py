"""How many threads built-in work may use."""

import os

MOST = 8  # more threads only queue for the GIL and for memory


def default_threads() -> int:
    """This process's cores, shared with the other ranks on the machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(MOST, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))
