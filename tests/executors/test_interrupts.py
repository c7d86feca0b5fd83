"""Ctrl-C at any moment of a pass, and iterators that a fork has inherited."""

import gc
import gzip
import itertools
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress

import pytest

import feedline as fl
from feedline.torch import DataLoader
from tests.launch import in_fork

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs POSIX signals and fork"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]

ROWS = 24
MOMENTS = int(os.environ.get("FEEDLINE_TEST_MOMENTS", 25))  # how many moments of a pass are tried


def generators():
    return fl.Stream.from_generator(lambda seed: range(seed, ROWS, 2), seeds=[0, 1])


def files(folder, rows=ROWS):
    for part in range(2):
        text = "x\n" + "".join(f"{row}\n" for row in range(part, rows, 2))
        (folder / f"{part}.csv.gz").write_bytes(gzip.compress(text.encode(), 0))
    return fl.stream(folder)


LOADERS = {
    "threads": lambda _: fl.DataLoader(range(ROWS), 4, num_workers=2),
    "processes": lambda _: fl.DataLoader(range(ROWS), 4, num_workers=2, executor="processes"),
    "generators": lambda _: fl.DataLoader(generators(), 4, num_workers=2, executor="threads"),
    "steps": lambda _: fl.DataLoader(generators(), 4, steps=6, num_workers=2, executor="processes"),
    "files": lambda folder: fl.DataLoader(files(folder), 4, num_workers=2),
    "drop-in": lambda _: DataLoader(range(ROWS), 4, num_workers=2),
    "filter": lambda _: (len(fl.as_dataset(range(ROWS)).filter(bool, num_workers=2)) for _ in range(1)),
}


def interrupted(loader, moment):
    """Run a pass, with Ctrl-C at this one of the points where Python looks for signals. Gives how many it passed."""
    points = itertools.count()
    parent = os.getpid()

    def profile(frame, event, argument):
        if event in ("call", "c_return") and os.getpid() == parent and next(points) == moment:
            signal.raise_signal(signal.SIGINT)

    with suppress(KeyboardInterrupt):
        try:
            sys.setprofile(profile)
            for _ in loader:
                pass
        finally:
            sys.setprofile(None)
    return next(points)


@pytest.fixture
def ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Ctrl-C inside a finaliser
@pytest.mark.parametrize("kind", LOADERS)
@pytest.mark.slow
def test_ctrl_c_at_any_moment_leaves_nothing_running(kind, tmp_path, new_threads, ctrl_c):
    others = set(multiprocessing.active_children())

    def left():
        return [*new_threads(), *set(multiprocessing.active_children()) - others]

    list(LOADERS[kind](tmp_path))  # for its imports
    points = interrupted(LOADERS[kind](tmp_path), -1)
    for moment in range(0, points, max(1, points // MOMENTS)):
        interrupted(LOADERS[kind](tmp_path), moment)
        gc.collect()
        deadline = time.monotonic() + 20
        while left() and time.monotonic() < deadline:
            time.sleep(0.005)
        assert not left(), moment


def count(batches):
    return sum(len(batch["x"] if isinstance(batch, dict) else batch) for batch in batches)


MANY = 200_000
LONG = {
    "threads": lambda _: fl.DataLoader(range(MANY), 100, num_workers=2),
    "processes": lambda _: fl.DataLoader(range(MANY), 100, num_workers=2, executor="processes"),
    "generators": lambda _: fl.DataLoader(fl.Stream.from_generator(lambda _: range(MANY // 2), seeds=[0, 1]), 100),
    "files": lambda folder: fl.DataLoader(files(folder, MANY), 100),
    "files without workers": lambda folder: fl.DataLoader(files(folder, MANY), 100, num_workers=0),
    "drop-in": lambda _: DataLoader(range(MANY), 100, num_workers=2),
    "persistent drop-in": lambda _: DataLoader(range(MANY), 100, num_workers=2, persistent_workers=True),
}


@pytest.mark.parametrize("kind", LONG)
def test_a_fork_refuses_its_parents_iterator_and_begins_its_own_and_the_parent_goes_on(kind, tmp_path):
    loader = LONG[kind](tmp_path)
    batches = iter(loader)
    next(batches)
    refusal = in_fork(lambda: count(batches))
    if (kind, refusal) != ("threads", MANY - 100):  # threads may have prepared every batch before the fork
        assert refusal.startswith("WorkerError: this iterator was begun in process")
        assert "Begin a new one in the forked process" in refusal
    assert in_fork(lambda: count(loader)) == MANY
    assert count(batches) == MANY - 100


def test_a_fork_does_not_take_rows_from_its_parents_stream(tmp_path):
    stream = files(tmp_path, MANY)
    rows = iter(stream)
    next(rows)
    assert "cannot go on in a fork" in in_fork(lambda: len(list(rows)))
    assert in_fork(lambda: len(list(stream))) == MANY
    assert sorted(row["x"] for row in rows) == list(range(1, MANY))


def test_an_iterator_that_needs_nothing_of_its_parent_goes_on_in_a_fork():
    for source in (range(ROWS), generators()):
        batches = iter(fl.DataLoader(source, 4, num_workers=0))
        next(batches)
        assert in_fork(lambda batches=batches: count(batches)) == ROWS - 4


def test_a_stream_that_is_kept_open_between_passes_is_opened_anew_in_a_fork():
    with fl.DataLoader(generators(), 2, steps=2) as loader:
        assert count(loader) == 4
        assert in_fork(lambda: [batch.tolist() for batch in loader]) == [[4, 5], [6, 7]]
        assert [batch.tolist() for batch in loader] == [[4, 5], [6, 7]]
