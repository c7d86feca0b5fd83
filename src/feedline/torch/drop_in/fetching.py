"""From a sampler's indices, or an IterableDataset's rows, to a batch."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, countOf, itemgetter
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, TensorDataset
from torch.utils.data._utils import collate as torch_collate

from feedline.columns import memory
from feedline.errors import quoted

Rules = dict[Any, Callable[..., Any]]

_NUMBERS = {np.dtype(code) for code in "?bBhilqefdFD"}


def _is_default(collate_fn: Callable[[Any], Any]) -> bool:
    """Whether it is `default_collate`, with its rule for tensors unchanged."""
    rule = torch_collate.default_collate_fn_map[torch.Tensor]
    return collate_fn is torch_collate.default_collate and rule in (torch_collate.collate_tensor_fn, _tensors)


def install_collate_rules() -> None:
    """In a worker, keep `default_collate` from putting each tensor in /dev/shm, also when a `collate_fn` calls it."""
    torch_collate.default_collate_fn_map.update(_rules())


def _rules() -> Rules:
    """torch's collate rules, some replaced by faster ones. A rule that the user has replaced is kept."""
    rules: Rules = dict(torch_collate.default_collate_fn_map)
    if not _is_default(torch_collate.default_collate):
        return rules
    quick: Rules = {torch_collate.collate_tensor_fn: _tensors}
    if torch.empty(0).is_cpu:  # unless torch.set_default_device has said otherwise
        quick |= {
            torch_collate.collate_numpy_array_fn: _arrays,
            torch_collate.collate_int_fn: partial(_numbers, int, np.int64, torch_collate.collate_int_fn),
            torch_collate.collate_float_fn: partial(_numbers, float, np.float64, torch_collate.collate_float_fn),
        }
    return {kind: quick.get(rule, rule) for kind, rule in rules.items()}


def _collate(rules: Rules, opened: set[type], batch: Sequence[Any]) -> Any:
    """torch's `collate`, with a short way through the containers in `opened`. It tries every rule on them first."""
    first = batch[0]
    kind = type(first)
    if kind in rules:
        return rules[kind](batch, collate_fn_map=rules)
    if kind is dict and dict in opened:
        return {key: _collate(rules, opened, list(map(itemgetter(key), batch))) for key in first}
    if kind is tuple and tuple in opened and countOf(map(len, batch), len(first)) == len(batch):
        return [_collate(rules, opened, column) for column in zip(*batch, strict=False)]
    return torch_collate.collate(batch, collate_fn_map=rules)


def _all_of(kind: type, batch: Sequence[Any]) -> bool:
    return countOf(map(type, batch), kind) == len(batch)


def _all_have(name: str, batch: Sequence[Any]) -> bool:
    """Whether every row has the first one's value of this attribute."""
    return countOf(map(attrgetter(name), batch), getattr(batch[0], name)) == len(batch)


def _stacked(batch: Sequence[Any]) -> np.ndarray:
    first = batch[0]
    if first.nbytes >= 4096:
        return np.stack(batch, out=memory.empty((len(batch), *first.shape), first.dtype))
    if first.nbytes and first.flags.c_contiguous and _all_have("shape", batch):
        # Joining their bytes costs a third of what NumPy spends on each row.
        with suppress(TypeError):  # a row whose memory is not in one piece
            return np.ndarray((len(batch), *first.shape), first.dtype, bytearray().join(batch))
    return np.array(batch, first.dtype)


def _tensors(batch: Sequence[Any], *, collate_fn_map: Rules) -> Any:
    if batch[0].is_nested or batch[0].layout != torch.strided:
        return torch_collate.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)  # for its error
    return torch.stack(tuple(batch))


def _arrays(batch: Sequence[Any], *, collate_fn_map: Rules) -> Any:
    """Stack arrays with one copy. torch would first make a tensor of each row."""
    first = batch[0]
    try:
        if first.dtype in _NUMBERS and _all_of(np.ndarray, batch) and _all_have("dtype", batch):
            return torch.from_numpy(_stacked(batch))
    except (AttributeError, ValueError):
        pass  # rows of several kinds or shapes, for torch to convert or refuse
    return torch_collate.collate_numpy_array_fn(batch, collate_fn_map=collate_fn_map)


def _numbers(kind: type, dtype: Any, rule: Callable[..., Any], batch: Sequence[Any], *, collate_fn_map: Rules) -> Any:
    try:
        if _all_of(kind, batch):
            return torch.from_numpy(np.fromiter(batch, dtype, len(batch)))
    except OverflowError:
        pass
    return rule(batch, collate_fn_map=collate_fn_map)


@dataclass(frozen=True)
class Fetcher:
    """Reads and collates a dataset's rows. Without `batched`, a batch is one row."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool

    @property
    def iterable(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    def maker(self) -> Callable[[Any], Any]:
        """The function that makes a batch from an item of the sampler, or from an IterableDataset's rows."""
        dataset, collate_fn = self.dataset, self.collate_fn
        if collate_fn is torch_collate.default_collate:
            rules = _rules()
            collate_fn = partial(
                _collate, rules, {kind for kind in (dict, tuple) if not issubclass(kind, tuple(rules))}
            )
        if self.iterable:
            return collate_fn
        fetch = _row if not self.batched else _rows_at_once if getattr(dataset, "__getitems__", None) else _rows

        def make(indices: Any) -> Any:
            rows = fetch(dataset, indices)
            try:
                return collate_fn(rows)
            except Exception as error:
                error.add_note(f"Raised by collate_fn, on the rows {quoted(indices, 200)}.")
                raise

        def select(indices: Any) -> Any:
            with suppress(Exception):  # fall back to `make`, where negative indices work and an error names its row
                chosen = torch.tensor(indices)
                if chosen.dtype == torch.int64 and chosen.ndim == 1:
                    return [tensor.index_select(0, chosen) for tensor in dataset.tensors]
            return make(indices)

        whole = type(dataset) is TensorDataset and self.batched and _is_default(self.collate_fn)
        return select if whole and all(tensor.layout == torch.strided for tensor in dataset.tensors) else make


def _rows(dataset: Any, indices: Any) -> list[Any]:
    rows = []
    for index in indices:
        try:
            rows.append(dataset[index])
        except Exception as error:
            error.add_note(f"Raised on row {quoted(index, 200)}.")
            raise
    return rows


def _row(dataset: Any, index: Any) -> Any:
    return _rows(dataset, [index])[0]


def _rows_at_once(dataset: Any, indices: Any) -> Any:
    try:
        return dataset.__getitems__(indices)
    except Exception as error:
        error.add_note(f"Raised on one of the rows {quoted(indices, 200)}.")
        raise
