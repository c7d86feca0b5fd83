"""Datasets and samplers that keep their own state, each in one of the ways that people write them."""

import random
from collections.abc import Iterator

import torch
from torch.utils import data

from feedline.torch import DataLoader


def share(size):
    """Workers get shares of unlike size. Of three, the last gets none."""
    info = data.get_worker_info()
    return [row for row in range(size) if info is None or min(row % 3 % 2, info.num_workers - 1) == info.id]


def shuffled(rows, epoch):
    return random.Random(epoch).sample(list(rows), len(rows))


class Fields:
    """Its state is some of its attributes."""

    fields = ("at",)
    at = epoch = 0

    def __init__(self, size):
        self.size = size

    def state_dict(self):
        return {name: getattr(self, name) for name in self.fields}

    def load_state_dict(self, state):
        vars(self).update(state)


class Rewinding(Fields):
    """Rewinds as it ends, and counts its epochs."""

    fields = ("at", "epoch")

    def __iter__(self):
        for row in shuffled(share(self.size), self.epoch)[self.at :]:
            self.at += 1
            yield row
        self.at, self.epoch = 0, self.epoch + 1


class Resetting(Fields):
    """Rewinds as it begins, unless it has been given a state, so between passes it reports the end."""

    start = 0

    def __iter__(self):
        self.at, self.start = self.start, 0
        for row in share(self.size)[self.at :]:
            self.at += 1
            yield row

    def load_state_dict(self, state):
        self.start = state["at"]


class OnlyEpoch(Fields):
    fields = ("epoch",)

    def __iter__(self):
        yield from shuffled(share(self.size), self.epoch)
        self.epoch += 1


class OwnIterator(Iterator):
    """Has a state only once it has begun."""

    def __init__(self, size):
        self.size = size

    def __iter__(self):
        self.left = share(self.size)
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return self.left.pop()

    def state_dict(self):
        return {"left": self.left}  # which goes on changing

    def load_state_dict(self, state):
        self.left[:] = state["left"]


class Drawing(Iterator):
    """Draws each row from torch's global generator, and saves that."""

    def __init__(self, left, size):
        self.left, self.size = left, size

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        return int(torch.randint(self.size, ()))

    def state_dict(self):
        return {"left": self.left, "generator": torch.get_rng_state()}

    def load_state_dict(self, state):
        self.left = state["left"]
        torch.set_rng_state(state["generator"])


class WithIterator:
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return Drawing(len(share(self.size)), self.size)


class Counted(Fields):
    """Each row tells how many this copy has given before."""

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.at += 1
        return index, self.at


class Pairs(Rewinding):
    def __iter__(self):
        return ([row, row] for row in super().__iter__())


KINDS = [Rewinding, Resetting, OnlyEpoch, OwnIterator, WithIterator]


def iterable(kind, size, sized=False):
    length = {"__len__": lambda _: size} if sized else {}
    return type(kind.__name__, (kind, data.IterableDataset), length)(size)


def sampler(kind, size):
    return type(kind.__name__, (kind,), {"__len__": lambda _: size})(size)


def _stored(dataset, **options):
    return DataLoader(dataset, 2, collate_fn=list, **options)


_KEPT = {"num_workers": 2, "persistent_workers": True, "snapshot_every_n_steps": 6}
# The loaders of samples/torch-state-v2.json.
STORED = {
    "fresh": lambda: _stored(range(9), shuffle=True),
    "between epochs": lambda: _stored(Counted(9), sampler=sampler(Rewinding, 9)),
    "iterator": lambda: _stored(iterable(WithIterator, 9)),
    "iterable in workers": lambda: _stored(iterable(Rewinding, 15), **_KEPT),
    "indexed in workers": lambda: _stored(Counted(15), sampler=sampler(Rewinding, 15), **_KEPT),
}
