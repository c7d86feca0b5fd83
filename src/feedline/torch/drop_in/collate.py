"""PyTorch's `default_collate`, with quicker ways to the same tensors for the commonest values."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as theirs

from feedline.columns import memory

Rules = dict[Any, Callable[..., Any]]

_form = attrgetter("__class__", "dtype")
_NUMBERS = {np.dtype(code) for code in "?bBhilqefdFD"}


def quickened(collate_fn: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return partial(theirs.collate, collate_fn_map=_rules()) if collate_fn is theirs.default_collate else collate_fn


def is_stock(collate_fn: Callable[[Any], Any]) -> bool:
    """Whether it stacks tensors, and does nothing else to them."""
    rule = theirs.default_collate_fn_map[torch.Tensor]
    return collate_fn is theirs.default_collate and rule in (theirs.collate_tensor_fn, _tensors)


def install() -> None:
    """In a worker: a user's `collate_fn` may call `default_collate`, which there would put each tensor in /dev/shm."""
    theirs.default_collate_fn_map.update(_rules())


def _rules() -> Rules:
    """A rule that the user has replaced stays theirs."""
    rules: Rules = dict(theirs.default_collate_fn_map)
    if not is_stock(theirs.default_collate):
        return rules
    quick: Rules = {theirs.collate_tensor_fn: _tensors}
    if torch.empty(0).is_cpu:  # unless torch.set_default_device has said otherwise
        quick |= {
            theirs.collate_numpy_array_fn: _arrays,
            theirs.collate_int_fn: partial(_numbers, int, np.int64, theirs.collate_int_fn),
            theirs.collate_float_fn: partial(_numbers, float, np.float64, theirs.collate_float_fn),
        }
    return {kind: quick.get(rule, rule) for kind, rule in rules.items()}


def _tensors(batch: Sequence[Any], *, collate_fn_map: Rules) -> Any:
    if batch[0].is_nested or batch[0].layout != torch.strided:
        return theirs.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)  # for its error
    return torch.stack(tuple(batch))


def _arrays(batch: Sequence[Any], *, collate_fn_map: Rules) -> Any:
    """One copy, where torch makes a tensor of each row first."""
    first = batch[0]
    try:
        if first.dtype in _NUMBERS and set(map(_form, batch)) == {(np.ndarray, first.dtype)}:
            if first.nbytes < 4096:
                return torch.from_numpy(np.array(batch, first.dtype))
            return torch.from_numpy(np.stack(batch, out=memory.empty((len(batch), *first.shape), first.dtype)))
    except (AttributeError, ValueError):
        pass  # rows of several kinds or shapes, for torch to convert or refuse
    return theirs.collate_numpy_array_fn(batch, collate_fn_map=collate_fn_map)


def _numbers(kind: type, dtype: Any, rule: Callable[..., Any], batch: Sequence[Any], *, collate_fn_map: Rules) -> Any:
    try:
        if set(map(type, batch)) == {kind}:
            return torch.from_numpy(np.fromiter(batch, dtype, len(batch)))
    except OverflowError:
        pass
    return rule(batch, collate_fn_map=collate_fn_map)
