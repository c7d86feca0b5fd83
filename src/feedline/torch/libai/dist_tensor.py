"""A tensor that knows where in the mesh it belongs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from feedline.columns.column import is_instance
from feedline.errors import DataError, quoted
from feedline.torch.libai.placement import DTENSOR_MODULE, LocalTensor, place


def stacked(tensors: Sequence[Any]) -> torch.Tensor:
    first = tensors[0]
    for tensor in tensors:
        if not isinstance(tensor, torch.Tensor):
            raise DataError(f"expected a tensor in every row, found a {type(tensor).__name__}. Use torch.as_tensor.")
        if tensor.shape != first.shape:
            raise DataError(
                f"found the shape {tuple(tensor.shape)} beside {tuple(first.shape)}. Pad the rows to one shape in "
                "__getitem__, or batch them yourself with collate_fn."
            )
        if tensor.dtype != first.dtype:  # torch.stack would promote them, so a batch's type would depend on its rows
            raise DataError(f"found the type {tensor.dtype} beside {first.dtype}. Give every row the same dtype.")
    return torch.stack(list(tensors))


@dataclass(eq=False)
class DistTensorData:
    """A field of an `Instance`: a tensor, and how its batches are laid out across ranks.

    Args:
        tensor: One row's tensor, or after `stack` a batch's.
        sbp_list: For the "dp" dimension and then for "tp": "split_N" to split the batch's axis N among its ranks,
            or "broadcast" for the same tensor on all of them.
        placement_idx: 0 for the first pipeline stage; -1 for the last, where only the loss uses the tensor.

    >>> import torch
    >>> DistTensorData(torch.tensor(3), placement_idx=-1)
    DistTensorData(tensor=tensor(3), sbp_list=['split_0', 'broadcast'], placement_idx=-1)
    """

    tensor: torch.Tensor
    sbp_list: list[str] = field(default_factory=lambda: ["split_0", "broadcast"])
    placement_idx: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.tensor, torch.Tensor):
            raise TypeError(f"DistTensorData holds a tensor, not a {type(self.tensor).__name__}. Use torch.as_tensor")
        self.sbp_list = [self.sbp_list] if isinstance(self.sbp_list, str) else list(self.sbp_list)
        _axes(*self.sbp_list)
        if self.placement_idx not in (0, -1):
            raise ValueError(
                f"placement_idx must be 0, the first pipeline stage, or -1, the last, not {quoted(self.placement_idx)}"
            )

    @staticmethod
    def stack(rows: Sequence["DistTensorData"]) -> "DistTensorData":
        """The rows as one batch, along a new first axis.

        Args:
            rows: They must agree in shape, dtype and placement.

        >>> import torch
        >>> DistTensorData.stack([DistTensorData(torch.tensor(label)) for label in (3, 5)]).tensor
        tensor([3, 5])
        """
        if not rows:
            raise ValueError("there are no rows to stack")
        first = rows[0]
        for row in rows:
            if not isinstance(row, DistTensorData):
                raise DataError(f"expected a DistTensorData in every row, found a {type(row).__name__}.")
            if row.sbp_list != first.sbp_list or row.placement_idx != first.placement_idx:
                raise DataError(
                    f"found sbp_list={row.sbp_list}, placement_idx={row.placement_idx} beside "
                    f"sbp_list={first.sbp_list}, placement_idx={first.placement_idx}. Give every row the same."
                )
        return DistTensorData(stacked([row.tensor for row in rows]), first.sbp_list, first.placement_idx)

    def to_global(self, mesh: DeviceMesh | None = None) -> None:
        """Replace `tensor` by a DTensor on its stage of `mesh`, as `get_batch` does. Every rank must call this.

        Args:
            mesh: As for `get_batch`. With none, the tensor stays plain.

        >>> import torch
        >>> field = DistTensorData(torch.tensor([3, 5]))
        >>> field.to_global()
        >>> field.tensor
        tensor([3, 5])
        """
        if mesh is not None and (local := self._local()) is not None:
            self.tensor = place({"tensor": local}, mesh)["tensor"]

    def _local(self) -> LocalTensor | None:
        """None if the tensor is global already."""
        if is_instance(self.tensor, DTENSOR_MODULE, "DTensor"):
            return None
        return LocalTensor(self.tensor, *_axes(*self.sbp_list), self.placement_idx)


@cache
def _axes(*sbp_list: str) -> tuple[int | None, int | None]:
    matches = [match for sbp in sbp_list if (match := re.fullmatch(r"broadcast|split_(\d+)", str(sbp)))]
    if len(matches) != 2 or len(sbp_list) != 2:
        raise ValueError(
            'sbp_list must have an entry for "dp" and one for "tp", each "split_N" or "broadcast", as in '
            f'["split_0", "broadcast"], not {quoted(list(sbp_list))}'
        )
    dp, tp = (None if match[1] is None else int(match[1]) for match in matches)
    return dp, tp
