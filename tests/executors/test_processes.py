"""Users' Python in worker processes: what arrives, and how failures do."""

import dataclasses
import errno
import multiprocessing
import os
import random
import signal
import threading
import time
from collections import namedtuple

import numpy as np
import psutil
import pytest
import torch

import feedline as fl
from feedline.executors import messages
from feedline.executors.processes import channel
from tests.batches import plain
from tests.leftovers import shared_files

forks = pytest.mark.skipif(
    multiprocessing.get_all_start_methods()[0] != "fork", reason="relies on what a fork inherits"
)
linux = pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")


def numbers(size, streamed=False):
    return fl.Stream.from_generator(lambda _: range(size)) if streamed else fl.as_dataset(range(size))


def values(loader):
    return [value for batch in loader for value in batch.tolist()]


@pytest.mark.parametrize("streamed", [False, True])
def test_num_workers_moves_a_users_python_into_that_many_processes(streamed):
    rows = numbers(64, streamed).map(lambda _: os.getpid())
    assert len(set(values(fl.DataLoader(rows, 2, num_workers=2))) - {os.getpid()}) == 2
    assert set(values(fl.DataLoader(rows, 2, num_workers=2, executor="threads"))) == {os.getpid()}


def test_built_in_work_stays_on_threads_unless_processes_are_asked_for():
    for executor, children in (("auto", 0), ("processes", 2)):
        for _ in fl.DataLoader(range(99), 2, num_workers=2, executor=executor):
            assert len(multiprocessing.active_children()) == children


def test_filter_cache_and_measuring_use_processes():
    here = os.getpid()
    assert len(numbers(100).filter(lambda row: os.getpid() != here and row % 2, num_workers=2)) == 50
    rows = numbers(100).map(lambda row: {"pid": os.getpid(), "ids": [row] * (row % 3 if os.getpid() != here else 9)})
    cached = rows.cache(num_workers=2)
    assert len(set(cached.column("pid").tolist()) - {here}) == 2
    assert cached.column("ids").tolist() == [[row] * (row % 3) for row in range(100)]
    assert len(fl.DataLoader(rows, max_tokens=4, bucket_by="ids", num_workers=2)) < 50
    sizes = numbers(2500).map_batches(lambda batch: np.full(len(batch), len(batch))).cache(num_workers=2)
    assert set(sizes) == {1024, 452}
    with pytest.raises(ZeroDivisionError, match="Raised on row 77"):
        numbers(100).filter(lambda row: 1 / (row - 77), num_workers=2)


def test_the_maps_of_mixed_streams_run_in_the_workers():
    def mixed():
        parts = [numbers(30, streamed).map(lambda row, n=n: [n, row, os.getpid()]) for n, streamed in enumerate([1, 0])]
        return fl.mix(parts, [2, 1], length=90)

    ours, theirs = (np.array(values(fl.DataLoader(mixed(), 4, True, num_workers=count))) for count in (0, 2))
    assert (ours[:, :2] == theirs[:, :2]).all()
    assert os.getpid() not in theirs[:, 2]


def draw(_):
    return [random.getrandbits(50), int(np.random.randint(1 << 50)), int(torch.randint(1 << 50, ()))]


@pytest.mark.parametrize("streamed", [False, True])
def test_global_generators_never_repeat_and_depend_on_no_worker(streamed):
    def make(rank=0, **options):
        return fl.DataLoader(numbers(32, streamed).map(draw), 2, shard=(rank, 2), **{"num_workers": 2, **options})

    loader = make()
    first, second = values(loader), values(loader)
    drawn = np.ravel([first, second, values(make(1)), values(make(seed=1))])
    assert len(set(drawn)) == len(drawn) == 4 * 16 * 3
    resumed = make(num_workers=3)
    batches = iter(loader := make(num_workers=1))
    head = next(batches).tolist()
    resumed.load_state_dict(loader.state_dict())
    assert head + values(resumed) == first


@pytest.mark.parametrize("kind", ["dataset", "generator", "file", "chained"])
def test_a_task_carries_only_its_own_rows_and_cheap_batches_share_one(kind, monkeypatch, tmp_path):
    sizes, dumps = [], messages.Codec.dumps
    monkeypatch.setattr(messages.Codec, "dumps", lambda *both: sizes.append(len(sent := dumps(*both))) or sent)
    ballast = np.arange(1 << 20)
    rows = [{"ids": [row] * (1 + row % 40)} for row in range(2000)]
    source = fl.Stream.from_generator(lambda _: rows) if kind == "generator" else fl.as_dataset(rows)
    if kind in ("file", "chained"):
        (tmp_path / "rows.jsonl").write_text("".join(f'{{"ids": {row["ids"]}}}\n' for row in rows))
        source = fl.concat([fl.stream(tmp_path), *([source] if kind == "chained" else [])])
    source = source.map(lambda row: int(ballast[row["ids"][0]]))
    served = values(fl.DataLoader(source, 4, True, num_workers=2))
    assert served == values(fl.DataLoader(source, 4, True, num_workers=0))
    assert sizes[0] < 3000
    assert len(sizes) < len(served) / 4


def large(row):
    return {"image": np.full((5, 1 << 20), row, np.uint8), "label": row}


@forks
@pytest.mark.parametrize("room", ["plenty", "runs out", "none"])
def test_large_batches_arrive_whole_however_little_shared_memory_there_is(room, monkeypatch):
    def write(file, parts, offset, write=os.pwritev):
        if offset + len(parts[0]) > 16 << 20:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(file, parts, offset)

    reads = []
    monkeypatch.setattr(os, "preadv", lambda *all, read=os.preadv: reads.append(1) or read(*all))
    if room == "runs out":
        monkeypatch.setattr(os, "pwritev", write)
    elif room == "none":
        monkeypatch.setattr(channel, "_shared_file", lambda: None)
    batches = list(fl.DataLoader(numbers(13).map(large), 4, num_workers=2))  # of 20 MB, but for the last
    assert len(reads) == {"plenty": 8, "runs out": 2, "none": 0}[room]
    assert [label for batch in batches for label in batch["label"]] == list(range(13))
    for batch in batches:
        assert (batch["image"] == batch["label"][:, None, None]).all()
        assert batch["image"].flags.writeable
        assert batch["label"].flags.writeable


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="it counts files that memfd_create has made")
def test_batches_that_are_kept_hold_no_shared_memory():
    kept = [(batch, shared_files()) for batch in fl.DataLoader(numbers(4).map(large), 1, num_workers=2)]
    assert {count for _, count in kept} == {2}
    assert shared_files() == 0


@linux
@forks
def test_ten_million_names_are_not_copied_into_the_workers():
    import pyarrow as pa

    names = fl.as_dataset({"name": pa.array(np.arange(10**7)).cast(pa.large_string())})
    loader = fl.DataLoader(names.map(lambda row: len(row["name"])), 500, True, num_workers=4)
    own = {}
    for step, _ in enumerate(loader):
        if step in (150, 600):  # as Python's strings, the rows in between would lie on most of 600 MB of pages
            own[step] = sum(psutil.Process(c.pid).memory_full_info().uss for c in multiprocessing.active_children())
        if step == 600:
            break
    assert own[600] - own[150] < 40e6


def test_classes_and_tensors_arrive_as_they_were_made():
    @dataclasses.dataclass
    class Pair:
        x: int

    point = namedtuple("Point", "x")

    def make(rows):
        image = torch.arange(24.0).reshape(1, 2, 3, 4).to(memory_format=torch.channels_last)
        odd = [torch.ones(2, dtype=torch.bfloat16), torch.tensor(3), torch.zeros(0, 2), torch.eye(2).to_sparse()]
        return rows, point(1), [image, image[..., ::2], *odd]

    stream = fl.Stream.from_generator(lambda _: [Pair(1)]).map(lambda row: Pair(isinstance(row, Pair)))
    ((rows, made, tensors),) = fl.DataLoader(stream, 1, collate_fn=make, num_workers=1)
    assert (rows, type(made)) == ([Pair(True)], point)
    for tensor, expected in zip(tensors, make([])[2], strict=True):
        torch.testing.assert_close(tensor, expected, rtol=0, atol=0)
    assert tensors[0].is_contiguous(memory_format=torch.channels_last)


class OddError(Exception):
    def __init__(self, code, *, reason):
        super().__init__(f"{code}: {reason}")
        self.code, self.lock = code, threading.Lock()


@pytest.mark.parametrize(
    "make",
    [
        lambda: OddError(7, reason="no"),
        lambda: FileNotFoundError(2, "No such file", "a.png"),
        lambda: KeyError("x"),
        lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        lambda: ExceptionGroup("both", [ValueError(1)]),
    ],
)
def test_any_exception_keeps_its_type_text_and_attributes(make):
    def explode(_):
        raise make()

    with pytest.raises(type(make())) as caught:
        list(fl.DataLoader(numbers(2).map(explode), 1, num_workers=1))
    assert str(caught.value) == str(make())
    assert getattr(caught.value, "code", None) == getattr(make(), "code", None)
    assert "in explode" in str(caught.value.__cause__)


def test_what_cannot_be_pickled_is_named():
    with pytest.raises(TypeError, match=r"(?s)lock.*pickled its result"):
        list(fl.DataLoader(range(2), 1, collate_fn=lambda _: threading.Lock(), num_workers=1))
    with pytest.raises(TypeError, match=r"(?s)lock.*the rows \[0\] were pickled"):
        list(fl.DataLoader(fl.Stream.from_generator(lambda _: [threading.Lock()]), 1, num_workers=1))


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM", "status 3"])
def test_a_dead_worker_is_an_error_that_names_the_signal_and_the_rows(how):
    def die(row):
        if row == 5:
            os._exit(3) if "status" in how else os.kill(os.getpid(), getattr(signal, how))
        time.sleep(0.02)
        return row

    served = []
    with pytest.raises(RuntimeError, match=rf"{how} while it had the rows \[4, 5\]") as caught:
        served.extend(plain(batch) for batch in fl.DataLoader(numbers(20).map(die), 2, num_workers=2))
    assert isinstance(caught.value, fl.FeedlineError)
    assert len(served) == 2
    assert not multiprocessing.active_children()


def test_a_death_is_reported_though_an_earlier_batch_is_stuck(monkeypatch):
    monkeypatch.setattr("feedline.executors.processes.pool.AFTER_DEATH_SECONDS", 0.1)
    rows = numbers(2).map(lambda row: os._exit(3) if row else time.sleep(3600))
    with pytest.raises(RuntimeError, match=r"status 3 while it had the rows \[1\]"):
        list(fl.DataLoader(rows, 1, num_workers=2))
    assert not multiprocessing.active_children()
