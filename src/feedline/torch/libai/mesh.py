"""A DeviceMesh whose dimensions are the pipeline ("pp"), data ("dp") and tensor ("tp") parallel ones."""

from typing import Any

from torch.distributed.device_mesh import DeviceMesh

from feedline.errors import quoted

DIMENSIONS = ("pp", "dp", "tp")


def names(mesh: Any) -> tuple[str, ...]:
    """The names of its dimensions, after checking that it is such a mesh."""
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
    found = names(mesh)
    return (mesh.get_local_rank(name), mesh.size(found.index(name))) if name in found else (0, 1)


def stage(mesh: DeviceMesh, index: int) -> DeviceMesh:
    """The ranks of one pipeline stage, which need not be this rank's. It takes no communication."""
    found = names(mesh)
    if "pp" not in found:
        return mesh
    rest = tuple(name for name in found if name != "pp")
    own, stages = coordinate(mesh, "pp")
    if rest and own == index % stages:
        return mesh[rest]  # what the stage's parameters are on, and operations refuse any other
    ranks = mesh.mesh.select(found.index("pp"), index)
    # This rank has nobody to talk to in it, and making process groups would be a collective of the whole job.
    return DeviceMesh(
        mesh.device_type, ranks if rest else ranks[None], mesh_dim_names=rest or found, _init_backend=False
    )
