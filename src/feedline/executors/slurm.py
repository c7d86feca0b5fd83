"""Telling a task of a Slurm step from a program that only inherits a step's variables."""

import os
from contextlib import suppress
from pathlib import Path


def runs_alone() -> bool:
    """Whether Slurm's variables count tasks that do not run this program.

    `srun -n 4 --pty bash` starts four shells, of which the three without a terminal exit at once. Whatever is typed
    into the first inherits its variables, and so does a script that is submitted from it. The job's name does not tell,
    since a real step that is started from that shell has the same.
    """
    if os.environ.get("SLURM_PROCID") != "0":
        return False
    operands = [word for word in _task_command()[1:] if not word.startswith("-")]
    if operands:
        return operands[0].endswith("/slurm_script")  # sbatch runs its copy of a script under this name
    return "SLURM_PTY_PORT" in os.environ


def may_run_alone() -> bool:
    """Whether this was started by a first task that has a terminal, and so may be a shell, as in a container."""
    started_by_task = os.environ.get("SLURM_TASK_PID") != str(os.getpid())
    return os.environ.get("SLURM_PROCID") == "0" and "SLURM_PTY_PORT" in os.environ and started_by_task


def _task_command() -> list[str]:
    """The command that Slurm has started, which is this process or an ancestor of it. Empty if it cannot be seen."""
    with suppress(OSError, KeyError):
        return os.fsdecode(Path("/proc", os.environ["SLURM_TASK_PID"], "cmdline").read_bytes()).split("\0")[:-1]
    return []
