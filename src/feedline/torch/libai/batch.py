"""From a loader's batch to the arguments of a model's `forward`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from feedline import arguments
from feedline.errors import DataError, quoted
from feedline.torch.libai.dist_tensor import DistTensorData
from feedline.torch.libai.instance import Instance
from feedline.torch.libai.placement import dimension_names, place

MIXED = ("images", "labels")


def get_batch(
    data: Instance | Mapping[str, Any], mesh: DeviceMesh | None = None, mixup_func: Callable[..., Any] | None = None
) -> dict[str, Any]:
    """The keyword arguments of `forward`. With a mesh, every rank of it must call this at every step.

    Args:
        data: A batch, which is left as it is: an `Instance`, or a dict. A bare tensor is placed as
            `DistTensorData(tensor)` is, and a field that is no tensor is passed on.
        mesh: A DeviceMesh with dimensions named from "pp", "dp" and "tp". Each tensor then becomes a DTensor on its
            pipeline stage, and is empty on the other stages. With no mesh, tensors stay plain.
        mixup_func: `mixup_func(images, labels) -> (images, labels)`, applied first to the fields of those names.

    >>> import torch
    >>> get_batch(Instance(labels=DistTensorData(torch.tensor([0, 1]), placement_idx=-1)))
    {'labels': tensor([0, 1])}
    """
    if not isinstance(data, Instance | Mapping):
        raise TypeError(f"get_batch takes a batch that is an Instance or a dict, not a {type(data).__name__}")
    if mesh is not None:
        dimension_names(mesh)
    given = data.get_fields() if isinstance(data, Instance) else data
    fields = {
        name: DistTensorData(value) if isinstance(value, torch.Tensor) else value for name, value in given.items()
    }
    tensors = {name: value for name, value in fields.items() if isinstance(value, DistTensorData)}
    if "attention_mask" in tensors:
        _check_mask(tensors["attention_mask"])
    if mixup_func is not None:
        tensors |= _mixed(tensors, arguments.function("mixup_func", mixup_func), mesh)
    if mesh is None:
        return fields | {name: value.tensor for name, value in tensors.items()}
    return place(fields | {name: value._local() or value.tensor for name, value in tensors.items()}, mesh)


def _check_mask(field: DistTensorData) -> None:
    mask = field.tensor if field._local() else field.tensor.to_local()  # type: ignore[attr-defined]
    if mask.dtype != torch.bool and (bad := (mask != 0) & (mask != 1)).any():
        raise DataError(
            f"found the value {mask[bad][0].item()}, but a mask holds only 1, to attend, and 0, not to. Convert an "
            "additive mask with (mask == 0).",
            column="attention_mask",
        )


def _mixed(
    tensors: Mapping[str, DistTensorData], mixup_func: Callable[..., Any], mesh: DeviceMesh | None
) -> dict[str, DistTensorData]:
    if not all(name in tensors for name in MIXED):
        raise DataError(f'mixup_func needs the tensors "images" and "labels", but found {quoted(list(tensors), 200)}.')
    # Copies, since timm's Mixup writes into the images that it is given.
    device = None if mesh is None else mesh.device_type
    images, labels = mixup_func(*(tensors[name].tensor.to(device=device, copy=True) for name in MIXED))
    return {"images": replace(tensors["images"], tensor=images), "labels": replace(tensors["labels"], tensor=labels)}
