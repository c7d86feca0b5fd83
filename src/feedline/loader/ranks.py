"""Finding out which rank this process is."""

import os
import sys
from typing import Any

from feedline import arguments
from feedline.columns.column import is_instance
from feedline.errors import quoted, warn
from feedline.executors import slurm
from feedline.plan.batching import Shard

CHOICES = (
    'shard="auto" to give each process its own share of the rows, shard=(rank, world_size) or a torch ProcessGroup to '
    "choose the shares, or shard=False to give this process every row"
)

# The world size's variable, and the rank's: Open MPI's; MPICH's and Intel MPI's; MVAPICH's.
MPI = {
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK",
    "PMI_SIZE": "PMI_RANK",
    "MV2_COMM_WORLD_SIZE": "MV2_COMM_WORLD_RANK",
}
# The innermost launcher comes first: mpirun may start torchrun, and starts its own daemons as a Slurm step.
# A Slurm job's script has SLURM_NTASKS too, but only a step, which srun starts, runs that many copies.
SLURM = "SLURM_STEP_NUM_TASKS"
RANK_VARIABLES = {"WORLD_SIZE": "RANK", **MPI, SLURM: "SLURM_PROCID"}


def checked(shard: Any) -> Shard | str | None:
    """A Shard where the argument fixes one; "auto" and None are settled later, by `settled`."""
    if shard is None or (isinstance(shard, str) and shard == "auto"):
        return shard
    if shard is False:
        return Shard()
    if isinstance(shard, tuple | list) and len(shard) == 2:
        return _shard(*shard)
    if is_group(shard):
        return _shard(shard.rank(), shard.size())
    raise (ValueError if isinstance(shard, str) else TypeError)(f"shard cannot be {quoted(shard)}. Use {CHOICES}.")


def is_group(shard: Any) -> bool:
    return is_instance(shard, "torch.distributed", "ProcessGroup")


def settled(shard: Shard | str | None) -> Shard:
    if isinstance(shard, Shard):
        return shard
    rank, world, found_in = _launched()
    if world > 1 and shard is None:
        message = f"this is one of {world} processes, says {found_in}. Give DataLoader {CHOICES}."
        if found_in not in MPI:
            raise ValueError(message)
        warn(f"every process gets every row, although {message}")  # MPI also runs copies that are meant to be alike
        return Shard()
    if rank is None and world > 1:
        raise ValueError(
            f"{found_in} is {world}, but {RANK_VARIABLES[found_in]} is not set. Start torch.distributed first, or give "
            "a shard."
        )
    if world > 1 and found_in == SLURM and slurm.may_run_alone():
        warn(
            f"this process gets the rows of rank 0 of {world}, as {SLURM} says. If it runs alone, in a shell that "
            "srun --pty has started, give shard=False."
        )
    return _shard(rank or 0, world)


def _launched() -> tuple[int | None, int, str]:
    """The rank, the world size, and where they were found. No framework is imported or started for this."""
    if (distributed := started_torch()) is not None:
        return distributed.get_rank(), distributed.get_world_size(), "torch.distributed"
    if (jax := started_jax()) is not None:
        return jax.process_index(), jax.process_count(), "jax.distributed"
    for world, rank in RANK_VARIABLES.items():
        if os.environ.get(world) and not _is_misleading(world):
            return _variable(rank) if os.environ.get(rank) else None, _variable(world), world
    return 0, 1, ""


def started_torch() -> Any | None:
    """The module `torch.distributed`, if it has a process group."""
    module = sys.modules.get("torch.distributed")
    return module if module is not None and module.is_available() and module.is_initialized() else None


def started_jax() -> Any | None:
    """The module `jax`, if it is distributed."""
    module = sys.modules.get("jax")
    return module if module is not None and _jax_is_distributed(module) else None


def _is_misleading(world: str) -> bool:
    """Whether this variable may count tasks of a Slurm step that do not run this program."""
    if world == "PMI_SIZE":  # with its PMI plugins Slurm sets this too, and then its own variable decides
        return os.environ[world] == os.environ.get(SLURM) and "MPI_LOCALNRANKS" not in os.environ
    return world == SLURM and slurm.runs_alone()


def _jax_is_distributed(jax: Any) -> bool:
    if not hasattr(jax.distributed, "is_initialized"):  # up to JAX 0.5.0
        return sys.modules["jax._src.distributed"].global_state.client is not None
    return bool(jax.distributed.is_initialized())


def _variable(name: str) -> int:
    try:
        return int(os.environ[name])
    except ValueError:
        raise ValueError(f"the environment variable {name} is {quoted(os.environ[name])}, not an integer") from None


def _shard(rank: Any, world: Any) -> Shard:
    shard = Shard(arguments.whole("the rank", rank), arguments.whole("the world size", world, least=1))
    if shard.rank >= shard.world:
        raise ValueError(f"there is no rank {rank} among {world}: shard is (rank, world_size), and ranks count from 0")
    return shard
