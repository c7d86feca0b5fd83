"""Stacking the rows' tensors, with none of them converted."""

from collections.abc import Sequence
from typing import Any

import torch

from feedline.errors import DataError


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
