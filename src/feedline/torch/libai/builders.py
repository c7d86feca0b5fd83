"""LiBai's five functions that build loaders, and those loaders."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh

from feedline import arguments
from feedline.data.dataset import Dataset
from feedline.data.datasets.adapters import as_dataset
from feedline.data.joining import concat, mix
from feedline.errors import quoted, warn
from feedline.loader.data_loader import DataLoader
from feedline.loader.state import Position
from feedline.torch.libai.dist_tensor import DistTensorData
from feedline.torch.libai.instance import Instance
from feedline.torch.libai.placement import coordinate

ENDLESS = 1 << 62  # steps


class _BuiltLoader(DataLoader):
    """A loader that a builder has made."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("train_batch_size", "test_batch_size", "consumed_samples", "dataset_mixer", "mesh"):
            warn(f"assigning {name} changes no batch, since a loader's settings are fixed. Give {name} to the builder.")
        super().__setattr__(name, value)


class CyclicLoader(_BuiltLoader):
    """One pass without end, from the row `consumed_samples` of all ranks' rows. Each `iter` continues it."""

    mixup_func: Callable[..., Any] | None = None

    def __init__(self, rows: Dataset, batch_size: int, consumed_samples: int, **options: Any) -> None:
        if not len(rows):
            raise ValueError("the training dataset has no rows")
        super().__init__(rows, batch_size, steps=ENDLESS, **options)
        self._passes.move(Position(row=arguments.whole("consumed_samples", consumed_samples)))

    def __len__(self) -> int:
        raise TypeError("a training loader cycles without end, so it has no len. Use itertools.islice(loader, steps)")

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        self._passes.move(self._passes.position)
        yield from super().__iter__()

    def set_epoch(self, epoch: int) -> None:
        """Does nothing: the count of rows consumed chooses the epoch."""


class SingleRoundLoader(_BuiltLoader):
    """Every pass gives the same batches, even after one that was left early."""

    def __iter__(self) -> Iterator[Any]:
        self.set_epoch(0)
        name = self._builder.fill_last
        for batch in super().__iter__():
            # The base loader cannot add the `fill_last` column to an Instance, and so gives `(batch, column)`.
            if name is not None and type(batch) is tuple and len(batch) == 2 and isinstance(batch[0], Instance):
                batch, marks = batch
                if batch.has(name):
                    raise ValueError(f"fill_last adds a field, but {name!r} exists already. Choose another name")
                batch.set(name, DistTensorData(torch.as_tensor(marks), placement_idx=-1))
            yield batch


Collate = Callable[[list[Any]], Any]


def build_nlp_train_loader(
    dataset: Any,
    train_batch_size: int,
    test_batch_size: int | None = None,
    sampler: None = None,
    num_workers: int = 4,
    consumed_samples: int = 0,
    seed: int = 0,
    collate_fn: Collate | None = None,
    dataset_mixer: Callable[[list[Any]], Any] | None = None,
    *,
    mesh: DeviceMesh | None = None,
    **options: Any,
) -> tuple[CyclicLoader, None, None]:
    """A loader that gives full batches without end, in a new order each epoch, as `(loader, None, None)`.

    Args:
        dataset: A dataset whose rows are `Instance`s, or a list of such datasets.
        train_batch_size: The rows in a batch, on each replica.
        test_batch_size: Ignored with a warning. It holds LiBai's place, whose configs pass it.
        sampler: Must be None, and only holds LiBai's place. Give `shuffle=False` for the rows in order.
        num_workers: As for `feedline.DataLoader`.
        consumed_samples: Where to resume: the rows that all replicas together have trained on.
        seed: Chooses the orders.
        collate_fn: Makes a batch of a list of rows; `Instance.stack` by default.
        dataset_mixer: Makes one dataset of a list of several. By default they follow each other.
        mesh: Rows are shared out along its "dp" dimension. With no mesh, each process is a replica.
        **options: More arguments of `feedline.DataLoader`, such as `shuffle` or `prefetch`.

    >>> import torch
    >>> rows = [Instance(x=torch.tensor(number)) for number in range(5)]
    >>> loader, _, _ = build_nlp_train_loader(rows, 4, num_workers=0, consumed_samples=3, shuffle=False)
    >>> next(iter(loader))
    Instance(x=tensor([3, 4, 0, 1]))
    """
    parts = _listed(dataset)
    if test_batch_size is not None:
        warn("test_batch_size is ignored, since this builds no test loader. Give it to a build_*_test_loader instead.")
    if dataset_mixer is not None and len(parts) == 1:
        warn("dataset_mixer is not called for a single dataset. Give dataset_mixer([dataset]) as the dataset.")
    rows = as_dataset(parts[0] if len(parts) == 1 else (dataset_mixer or concat)(parts))
    size = arguments.whole("train_batch_size", train_batch_size, least=1)
    options = _options(sampler, num_workers, seed, collate_fn, mesh, options)
    return CyclicLoader(rows, size, consumed_samples, **({"shuffle": True} | options)), None, None


def build_image_train_loader(
    dataset: Any,
    train_batch_size: int,
    test_batch_size: int | None = None,
    sampler: None = None,
    num_workers: int = 4,
    consumed_samples: int = 0,
    seed: int = 0,
    collate_fn: Collate | None = None,
    dataset_mixer: Callable[[list[Any]], Any] | None = None,
    mixup_func: Callable[..., Any] | None = None,
    *,
    mesh: DeviceMesh | None = None,
    **options: Any,
) -> tuple[CyclicLoader, None, None]:
    """As `build_nlp_train_loader`, with one more argument.

    Args:
        mixup_func: Kept as `loader.mixup_func`, for `get_batch(batch, mesh, loader.mixup_func)` to apply.

    >>> import torch
    >>> from feedline.torch import get_batch
    >>> rows = [Instance(images=torch.ones(1), labels=torch.tensor(3))]
    >>> loader, _, _ = build_image_train_loader(rows, 1, num_workers=0, mixup_func=lambda x, y: (x / 2, y))
    >>> get_batch(next(iter(loader)), mixup_func=loader.mixup_func)
    {'images': tensor([[0.5000]]), 'labels': tensor([3])}
    """
    given = (test_batch_size, sampler, num_workers, consumed_samples, seed, collate_fn, dataset_mixer)
    loader, _, _ = build_nlp_train_loader(dataset, train_batch_size, *given, mesh=mesh, **options)
    loader.mixup_func = None if mixup_func is None else arguments.function("mixup_func", mixup_func)
    return loader, None, None


def build_nlp_test_loader(
    dataset: Any,
    test_batch_size: int,
    sampler: None = None,
    num_workers: int = 4,
    seed: int = 0,
    collate_fn: Collate | None = None,
    *,
    mesh: DeviceMesh | None = None,
    **options: Any,
) -> SingleRoundLoader:
    """A loader of which each pass gives every row once, in order, and every replica as many batches.

    Args:
        dataset: A dataset whose rows are `Instance`s, or a list of such datasets.
        test_batch_size: The most rows in a batch, on each replica.
        sampler, num_workers, seed, collate_fn, mesh: As for `build_nlp_train_loader`.
        **options: More arguments of `feedline.DataLoader`, such as `drop_last` or `fill_last`.

    >>> import torch
    >>> list(build_nlp_test_loader([Instance(x=torch.tensor(number)) for number in range(3)], 2, num_workers=0))
    [Instance(x=tensor([0, 1])), Instance(x=tensor([2]))]
    """
    parts = _listed(dataset)
    size = arguments.whole("test_batch_size", test_batch_size, least=1)
    options = _options(sampler, num_workers, seed, collate_fn, mesh, options)
    return SingleRoundLoader(parts[0] if len(parts) == 1 else concat(parts), size, **options)


def build_image_test_loader(
    dataset: Any,
    test_batch_size: int,
    sampler: None = None,
    num_workers: int = 4,
    seed: int = 0,
    collate_fn: Collate | None = None,
    *,
    mesh: DeviceMesh | None = None,
    **options: Any,
) -> SingleRoundLoader:
    """As `build_nlp_test_loader`, with the same arguments.

    >>> import torch
    >>> rows = [Instance(images=torch.ones(3, 8, 8))]
    >>> [batch.images.shape for batch in build_image_test_loader(rows, 4, num_workers=0)]
    [torch.Size([1, 3, 8, 8])]
    """
    return build_nlp_test_loader(dataset, test_batch_size, sampler, num_workers, seed, collate_fn, mesh=mesh, **options)


def build_nlp_train_val_test_loader(
    dataset: Any,
    splits: Sequence[Sequence[float]],
    weights: Sequence[float],
    train_val_test_num_samples: Sequence[int | None] | None,
    train_batch_size: int,
    test_batch_size: int,
    train_sampler: None = None,
    test_sampler: None = None,
    num_workers: int = 4,
    consumed_samples: int = 0,
    seed: int = 0,
    collate_fn: Collate | None = None,
    *,
    mesh: DeviceMesh | None = None,
    **options: Any,
) -> tuple[CyclicLoader, SingleRoundLoader, SingleRoundLoader]:
    """Cut each dataset in three, and give loaders for training, validation and testing.

    Args:
        dataset: A dataset whose rows are `Instance`s, or a list of such datasets.
        splits: Three ratios for each dataset, such as `[[949, 50, 1]]`. They cut it into consecutive parts.
        weights: Each dataset's share of the rows that are served, which is kept exactly.
        train_val_test_num_samples: Three counts, or None. Validation and testing have that many rows, mixed by
            `weights`; with None, every row of their parts once. Training cycles, whatever the first count is.
        train_batch_size, test_batch_size: The rows in a batch, on each replica.
        train_sampler, test_sampler: Must be None.
        num_workers, consumed_samples, seed, collate_fn, mesh: As for `build_nlp_train_loader`.
        **options: More arguments of `feedline.DataLoader`. `drop_last` and `fill_last` are not for training.

    >>> import torch
    >>> rows = [Instance(x=torch.tensor(number)) for number in range(10)]
    >>> train, valid, test = build_nlp_train_val_test_loader([rows], [[7, 2, 1]], [1.0], None, 4, 4, num_workers=0)
    >>> list(valid), list(test)
    ([Instance(x=tensor([7, 8]))], [Instance(x=tensor([9]))])
    """
    sources = [as_dataset(source) for source in _listed(dataset)]
    if len(splits) != len(sources) or not all(hasattr(ratios, "__len__") and len(ratios) == 3 for ratios in splits):
        raise ValueError(
            f"splits must have three ratios for each dataset, as in {[[8, 1, 1]] * len(sources)}, not {quoted(splits)}"
        )
    if len(weights) != len(sources):
        raise ValueError(f"there must be a weight for each dataset, but there are {len(weights)} for {len(sources)}")
    given = [None] * 3 if train_val_test_num_samples is None else train_val_test_num_samples
    if not hasattr(given, "__len__") or len(given) != 3:
        raise ValueError(f"train_val_test_num_samples must be three counts or None, not {quoted(given)}")
    counts = [arguments.whole_or_none("each of train_val_test_num_samples", count) for count in given]
    thirds = [source.split(ratios, shuffle=False) for source, ratios in zip(sources, splits, strict=True)]

    def mixed(part: int, length: int | None, seed: int = 0) -> Dataset:
        parts = [three[part] for three in thirds]
        shares = [weight if ratios[part] else 0 for weight, ratios in zip(weights, splits, strict=True)]
        if part and (length is None or not any(shares)):
            return concat(parts)
        return mix(parts, shares, length=length, seed=seed)

    common: dict[str, Any] = {"num_workers": num_workers, "seed": seed, "collate_fn": collate_fn, "mesh": mesh}
    training = {name: value for name, value in options.items() if name not in ("drop_last", "fill_last")}
    rows = mixed(0, sum(len(three[0]) for three in thirds), seed)
    # The mix shuffles each source. A second shuffle would only blur the proportions within a batch.
    training = {"shuffle": False, "consumed_samples": consumed_samples} | common | training
    train, _, _ = build_nlp_train_loader(rows, train_batch_size, None, train_sampler, **training)
    valid, test = (
        build_nlp_test_loader(mixed(part, counts[part]), test_batch_size, test_sampler, **common, **options)
        for part in (1, 2)
    )
    return train, valid, test


def _listed(dataset: Any) -> list[Any]:
    """The datasets that were given. A list of Instances is one dataset, and any other list holds several."""
    if type(dataset) not in (list, tuple) or not dataset or isinstance(dataset[0], Instance):
        return [dataset]
    return list(dataset)


def _options(
    sampler: Any, num_workers: int, seed: int, collate_fn: Collate | None, mesh: Any, more: dict[str, Any]
) -> dict[str, Any]:
    """The arguments of `feedline.DataLoader`."""
    if sampler is not None:
        raise TypeError(
            "the builders take no sampler. Give shuffle=, drop_last= or weights= instead, or use "
            "feedline.torch.DataLoader with collate_fn=Instance.stack"
        )
    shard = "auto" if mesh is None else coordinate(mesh, "dp")
    if mesh is not None and more.get("shard", shard) != shard:
        warn("mesh is ignored, since shard chooses this rank's rows. Give one of the two.")
    if more.get("output") == "jax" and collate_fn is None:
        warn('output="jax" is ignored, since an Instance holds torch tensors. Give a collate_fn that makes arrays.')
    return {"num_workers": num_workers, "seed": seed, "collate_fn": collate_fn or Instance.stack, "shard": shard} | more
