"""Sides for the pad-short workload, in a module that the harness's processes can import."""

import importlib

from benchmarks.pad_in_memory import with_numpy


def faithful(folder):
    return with_numpy(folder, batch_size=32)


def not_installed(folder):
    importlib.import_module("no_such_peer")


def mislabelled(folder):
    epochs = faithful(folder)
    return lambda epoch: (batch | {"label": batch["label"][::-1]} for batch in epochs(epoch))


def same_order(folder):
    epochs = faithful(folder)
    return lambda epoch: epochs(0)
