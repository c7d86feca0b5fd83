"""How many threads built-in work may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from feedline.executors import slurm

MOST = 8  # more threads would only wait for the GIL and for memory
CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def default_threads() -> int:
    """The cores that this process may run on and has a quota for, shared with the other ranks on the machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = min([cores, *_quotas()])
    if ranks := _variable("LOCAL_WORLD_SIZE"):
        cores //= ranks
    # MPI and Slurm may have bound each rank to its own cores already.
    elif ranks := _variable("OMPI_COMM_WORLD_LOCAL_SIZE") or _variable("MPI_LOCALNRANKS"):
        cores = min(cores, (_variable("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1) // ranks)
    elif (tasks := _variable("SLURM_STEP_NUM_TASKS")) and not slurm.runs_alone():
        ranks = math.ceil(tasks / (_variable("SLURM_STEP_NUM_NODES") or 1))
        cores = min(cores, (_variable("SLURM_CPUS_ON_NODE") or cores) // ranks)
    return max(1, min(MOST, cores))


def has_other_ranks() -> bool:
    """Whether a launcher says that it has started several processes, some of which may be on this machine."""
    names = "WORLD_SIZE", "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_NUM_TASKS"
    return max(map(_variable, names)) > 1


def _variable(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def _quotas() -> Iterator[int]:
    """The CPU quotas, in whole cores, of this process's cgroup and its parents. A container's is the root."""
    own = Path()
    with suppress(OSError):
        own = Path(MEMBERSHIP.read_text().partition("0::/")[2].strip())
    sources = [[CGROUPS / group / "cpu.max"] for group in (own, *own.parents)]
    for files in *sources, [CGROUPS / "cpu" / f"cpu.cfs_{part}_us" for part in ("quota", "period")]:
        with suppress(OSError, ValueError):  # no such group, or "max"
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0:
                yield math.ceil(quota / period)
