"""Copies to a GPU, and pinned memory. Without a GPU, a stand-in for torch.cuda shows only the order of the calls."""

import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import feedline as fl
from feedline.torch import DataLoader

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="stands in for a CUDA device")


@pytest.fixture
def calls(monkeypatch):
    """Each call to the stand-in: its name, its tensor's or event's first row, and its thread."""
    made, local = [], threading.local()

    def note(name, row):
        made.append((name, int(row), threading.current_thread() is threading.main_thread()))

    def pin(tensor):
        note("pin", tensor[0])
        return tensor.clone()

    def to(tensor, device, non_blocking=False):
        assert (device, non_blocking, local.stream) == (torch.device("cuda:1"), True, side)
        note("copy", tensor[0])
        local.row = tensor[0]
        return tensor

    @contextmanager
    def on(stream):
        local.stream = stream
        yield
        local.stream = None

    side = SimpleNamespace(record_event=lambda: local.row)
    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "current_device": lambda: 1,
        "device": nullcontext,
        "Stream": lambda _: side,
        "stream": on,
        "current_stream": lambda _: SimpleNamespace(wait_event=lambda row: note("wait", row)),
    }
    for name, function in cuda.items():
        monkeypatch.setattr(torch.cuda, name, function)
    for name, function in {"pin_memory": pin, "to": to, "record_stream": lambda t, _: note("keep", t[0])}.items():
        monkeypatch.setattr(torch.Tensor, name, function)
    return made


@no_gpu
@pytest.mark.parametrize(("workers", "executor"), [(0, "auto"), (2, "threads"), (2, "processes")])
def test_a_batch_is_pinned_and_copied_off_the_loops_thread_whose_stream_then_waits(calls, workers, executor):
    loader = fl.DataLoader(range(40), 2, output="torch", device="cuda", num_workers=workers, executor=executor)
    for step, batch in enumerate(loader):
        assert batch.tolist() == [2 * step, 2 * step + 1]
        own = [(name, here) for name, row, here in calls if row == 2 * step]
        assert own == [("pin", not workers), ("copy", not workers), ("wait", True), ("keep", True)]
    assert step == 19


@no_gpu
@pytest.mark.parametrize("workers", [0, 2])
def test_the_drop_in_pins_off_the_loops_thread_where_it_has_workers(calls, workers, new_threads):
    assert len(list(DataLoader(range(6), 2, pin_memory=True, num_workers=workers))) == 3
    assert sorted(calls) == [("pin", row, not workers) for row in (0, 2, 4)]
    assert not new_threads()


@no_gpu
def test_without_a_gpu_cuda_is_refused_and_pin_memory_warns():
    with pytest.raises(ValueError, match="sees 0 CUDA devices"):
        fl.DataLoader(range(4), 2, output="torch", device="cuda")
    with pytest.warns(UserWarning, match="no memory is pinned"):
        assert len(list(DataLoader(range(4), 2, pin_memory=True))) == 2


@gpu
@pytest.mark.parametrize(("workers", "executor"), [(0, "auto"), (2, "threads"), (2, "processes")])
def test_batches_are_whole_on_a_busy_gpu(workers, executor):
    rows = np.arange(64, dtype=np.float32).repeat(1 << 18).reshape(64, -1)
    weights, sums = torch.ones(4096, 4096, device="cuda"), []
    for batch in fl.DataLoader(rows, 4, output="torch", device="cuda", num_workers=workers, executor=executor):
        weights @ weights  # the sum below then runs after the batch has been dropped
        sums.append(batch.double().mean(1))
    assert torch.cat(sums).tolist() == list(range(64))


@gpu
@pytest.mark.parametrize("workers", [0, 2])
def test_the_drop_in_pins(workers):
    assert all(batch.is_pinned() for batch in DataLoader(range(6), 2, pin_memory=True, num_workers=workers))
