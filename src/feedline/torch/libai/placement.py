"""From each rank's own tensors to global ones. Every rank of the mesh takes part."""

from collections.abc import Mapping
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from feedline.errors import DataError, quoted

DIMENSIONS = ("pp", "dp", "tp")
DTENSOR_MODULE = "torch.distributed.tensor" if torch.__version__ >= "2.5" else "torch.distributed._tensor"


def dimension_names(mesh: Any) -> tuple[str, ...]:
    """The names of the mesh's dimensions, after checking that it is a DeviceMesh that feedline can use."""
    if not isinstance(mesh, DeviceMesh):
        raise TypeError(f"mesh must be a DeviceMesh or None, not {quoted(mesh)}")
    found = mesh.mesh_dim_names
    if not found or not set(found) <= set(DIMENSIONS):
        raise ValueError(
            f'the dimensions of mesh must be named from "pp", "dp" and "tp", not {quoted(found)}. For example: '
            'init_device_mesh("cuda", (2, 4), mesh_dim_names=("pp", "dp"))'
        )
    if mesh.get_coordinate() is None:
        raise ValueError("this rank is not in the mesh. Give the whole mesh, with every pipeline stage")
    return found


def coordinate(mesh: DeviceMesh, name: str) -> tuple[int, int]:
    """This rank's place along a dimension, and its size. One that the mesh lacks has size 1."""
    found = dimension_names(mesh)
    return (mesh.get_local_rank(name), mesh.size(found.index(name))) if name in found else (0, 1)


def stage_mesh(mesh: DeviceMesh, index: int) -> DeviceMesh:
    """The ranks of one pipeline stage, which need not be this rank's. It takes no communication."""
    found = dimension_names(mesh)
    if "pp" not in found:
        return mesh
    rest = tuple(name for name in found if name != "pp")
    own, stages = coordinate(mesh, "pp")
    if rest and own == index % stages:
        return mesh[rest]  # the mesh of the stage's parameters; DTensor operations refuse to mix meshes
    ranks = mesh.mesh.select(found.index("pp"), index)
    # No process groups: this rank never communicates in this mesh, and every rank of the job would have to make them.
    return DeviceMesh(
        mesh.device_type, ranks if rest else ranks[None], mesh_dim_names=rest or found, _init_backend=False
    )


Shape = list[int]


class LocalTensor(NamedTuple):
    """This rank's tensor. `dp` and `tp` are the axes that those dimensions split, or None if they replicate it."""

    tensor: torch.Tensor
    dp: int | None
    tp: int | None
    stage: int


def place(fields: Mapping[str, Any], mesh: DeviceMesh) -> dict[str, Any]:
    """Turn each LocalTensor into a DTensor. If rows move between ranks, the items of per-row lists move with them."""
    tensors = {name: value for name, value in fields.items() if isinstance(value, LocalTensor)}
    shapes = _shapes(tensors, mesh)
    wholes = {name: _global_shape(name, local, shapes[name]) for name, local in tensors.items()}
    placed: dict[str, Any] = {name: _global(local, shapes[name], wholes[name], mesh) for name, local in tensors.items()}
    rows = next(([shape[0] for shape in shapes[name]] for name, local in tensors.items() if local.dp == 0), None)
    if rows is not None and not _chunked(rows):
        placed |= {name: _rechunked(value, rows, mesh) for name, value in fields.items() if isinstance(value, list)}
    return {**fields, **placed}


def _shapes(tensors: Mapping[str, LocalTensor], mesh: DeviceMesh) -> dict[str, list[Shape]]:
    """Each tensor's shape on each replica. One exchange serves all, since each waits for the slowest rank."""
    sizes = [size for local in tensors.values() for size in local.tensor.shape]
    own = torch.tensor([0, *sizes], device=mesh.device_type)  # never empty
    for name in ("pp", "tp"):
        own = _from_first(own, list(own.shape), mesh, name)
    replicas = [torch.empty_like(own) for _ in range(coordinate(mesh, "dp")[1])]
    if len(replicas) > 1:
        dist.all_gather(replicas, own, mesh.get_group("dp"))
    table = torch.stack(replicas).tolist() if len(replicas) > 1 else [own.tolist()]
    edges = pairwise(accumulate((local.tensor.ndim for local in tensors.values()), initial=1))
    return {name: [line[start:stop] for line in table] for name, (start, stop) in zip(tensors, edges, strict=True)}


def _global_shape(name: str, local: LocalTensor, shapes: list[Shape]) -> Shape:
    for axis in (local.dp, local.tp):
        if axis is not None and axis >= len(shapes[0]):
            raise DataError(
                f'a tensor of shape {tuple(shapes[0])} has no axis {axis} to split. Give its sbp_list "broadcast".',
                column=name,
            )
    if len({tuple(size for axis, size in enumerate(shape) if axis != local.dp) for shape in shapes}) > 1:
        raise DataError(
            f"the replicas hold the shapes {' and '.join(dict.fromkeys(str(tuple(shape)) for shape in shapes))}, which "
            "make no one tensor. Pad every row to a fixed length, or leave mesh out of get_batch.",
            column=name,
        )
    return [sum(sizes) if axis == local.dp else sizes[0] for axis, sizes in enumerate(zip(*shapes, strict=True))]


def _global(local: LocalTensor, shapes: list[Shape], whole: Shape, mesh: DeviceMesh) -> Any:
    dtensor = import_module(DTENSOR_MODULE)  # slow to import, and of no use without a mesh
    stage = stage_mesh(mesh, local.stage)
    names = stage.mesh_dim_names or ()

    def placements(**axes: int | None) -> list[Any]:
        return [dtensor.Replicate() if (axis := axes.get(name)) is None else dtensor.Shard(axis) for name in names]

    # All ranks of a replica use its first rank's tensor, or random masks and mixup would differ between stages.
    tensor, shape = local.tensor, shapes[coordinate(mesh, "dp")[0]]
    if local.stage and coordinate(mesh, "tp")[0] == 0:
        tensor = _from_first(tensor, shape, mesh, "pp")
    form: dict[str, Any] = {"shape": torch.Size(whole), "stride": torch.empty(whole, device="meta").stride()}
    form["run_check"] = False  # in torch 2.4 the default is True, which communicates
    wanted = placements(dp=local.dp, tp=local.tp)
    if stage.get_coordinate() is None:
        return dtensor.DTensor.from_local(tensor.new_empty(0, device=mesh.device_type), stage, wanted, **form)
    tensor = _from_first(tensor, shape, mesh, "tp")
    if local.dp is None:
        tensor = _from_first(tensor, shape, mesh, "dp")
    elif not _chunked([shape[local.dp] for shape in shapes]):
        joined = torch.cat(_gathered(tensor.cpu(), mesh), local.dp)
        own = _own_chunk(whole[local.dp], mesh)
        tensor = joined.narrow(local.dp, own.start, own.stop - own.start)
    made = dtensor.DTensor.from_local(tensor.to(mesh.device_type).contiguous(), stage, placements(dp=local.dp), **form)
    return made if local.tp is None else made.redistribute(stage, wanted)


def _from_first(tensor: torch.Tensor, shape: Shape, mesh: DeviceMesh, name: str) -> torch.Tensor:
    """The tensor of the first rank along a dimension, which has `shape`."""
    own, size = coordinate(mesh, name)
    if size == 1:
        return tensor
    tensor = tensor.new_empty(shape, device=mesh.device_type) if own else tensor.to(mesh.device_type).contiguous()
    group = mesh.get_group(name)
    # As bytes, since no backend carries every dtype.
    dist.broadcast(tensor.view(-1).view(torch.uint8), dist.get_global_rank(group, 0), group)
    return tensor


def _chunked(sizes: list[int]) -> bool:
    """Whether the sizes are torch.chunk's, as a DTensor assumes: 6 rows as 2, 2, 2, 0. A loader gives 2, 2, 1, 1."""
    total = sum(sizes)
    return all(size == (own := _chunk(total, rank, len(sizes))).stop - own.start for rank, size in enumerate(sizes))


def _chunk(total: int, rank: int, world: int) -> slice:
    most = -(-total // world)
    return slice(min(rank * most, total), min((rank + 1) * most, total))


def _own_chunk(total: int, mesh: DeviceMesh) -> slice:
    return _chunk(total, *coordinate(mesh, "dp"))


def _gathered(value: Any, mesh: DeviceMesh) -> list[Any]:
    values: list[Any] = [None] * coordinate(mesh, "dp")[1]
    dist.all_gather_object(values, value, mesh.get_group("dp"))
    return values


def _rechunked(items: list[Any], rows: list[int], mesh: DeviceMesh) -> list[Any]:
    parts = _gathered(items, mesh)
    if [len(part) for part in parts] != rows:
        return items
    return [item for part in parts for item in part][_own_chunk(sum(rows), mesh)]
