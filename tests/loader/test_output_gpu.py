"""Copies to a GPU, and pinned memory. Without a GPU, a stand-in for torch.cuda shows only the order of the calls."""

import threading
from contextlib import contextmanager, nullcontext
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh

import feedline as fl
from feedline import text
from feedline.torch import DataLoader, get_batch

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="stands in for a CUDA device")


@pytest.fixture
def calls(monkeypatch):
    """Each call to the stand-in: its name, its tensor's or event's first row, and its thread."""
    made, local = [], threading.local()

    def note(name, row):
        made.append((name, int(row), threading.current_thread() is threading.main_thread()))

    def pin(tensor, device=None):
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
def test_every_pass_and_loader_copies_on_one_stream(calls, monkeypatch):
    streams, side = [], torch.cuda.Stream(None)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: streams.append(device) or side)
    for _ in range(2):
        loader = fl.DataLoader(range(4), 2, output="torch", device="cuda")
        assert len([*loader, *loader]) == 4
    assert streams == [torch.device("cuda:1")]


@no_gpu
def test_tensors_in_lists_are_copied_ahead_and_an_object_moves_itself_on_the_loops_thread(calls):
    class Movable:
        def __init__(self):
            self.x = torch.ones(1)

        def to(self, device):
            return device, threading.current_thread()

    listed = fl.DataLoader(
        [7], 1, collate_fn=lambda rows: ["a", {"x": torch.tensor(rows)}], output="torch", device="cuda"
    )
    assert next(iter(listed))[1]["x"].tolist() == [7]
    assert calls == [("pin", 7, False), ("copy", 7, False), ("wait", 7, True), ("keep", 7, True)]
    torch.cuda.Stream(None).record_event = lambda: 0
    moving = fl.DataLoader([7], 1, collate_fn=lambda rows: [Movable()], output="torch", device="cuda")
    assert list(moving) == [[(torch.device("cuda:1"), threading.current_thread())]]


@no_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_drop_in_pins_a_large_batch_without_torchs_threads(monkeypatch, dtype):
    def empty(*shape, pin_memory=False, **options):
        made = allocate(*shape, **options)
        pinned.extend([made.data_ptr()] * pin_memory)
        return made

    allocate, pinned, threads = torch.empty, [], torch.get_num_threads()
    for name, function in {"is_available": lambda: True, "current_device": lambda: 0, "device": nullcontext}.items():
        monkeypatch.setattr(torch.cuda, name, function)
    monkeypatch.setattr(torch, "empty", empty)
    rows = torch.rand(4, 1 << 15).to(dtype)
    batches = list(DataLoader(list(rows), 2, pin_memory=True, num_workers=1))  # torch's own pinning would raise here
    assert [batch.data_ptr() for batch in batches] == pinned
    assert torch.equal(torch.cat(batches), rows)
    assert torch.get_num_threads() == threads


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
@pytest.mark.parametrize("width", [1, 1 << 16])
def test_the_drop_in_pins(workers, width):
    rows, threads = torch.rand(6, width), torch.get_num_threads()
    batches = list(DataLoader(list(rows), 2, pin_memory=True, num_workers=workers))
    assert all(batch.is_pinned() for batch in batches)
    assert torch.equal(torch.cat(batches), rows)
    assert torch.get_num_threads() == threads


@gpu
def test_later_passes_take_no_more_gpu_memory():
    loader = fl.DataLoader(np.ones((4, 1 << 22), np.float32), 2, output="torch", device="cuda", num_workers=0)
    reserved = []
    for _ in range(40):
        assert len(list(loader)) == 2
        torch.cuda.synchronize()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] == reserved[4]


@gpu
def test_tensors_in_lists_and_packed_sequences_reach_the_gpu():
    def collate(rows):
        return [{"x": torch.tensor(rows)}], torch.nn.utils.rnn.pack_sequence([torch.tensor(rows)])

    (target,), packed = next(iter(fl.DataLoader(range(2), 2, collate_fn=collate, output="torch", device="cuda")))
    assert (target["x"].is_cuda, packed.data.is_cuda, packed.batch_sizes.is_cuda) == (True, True, False)
    assert target["x"].tolist() == packed.data.tolist() == [0, 1]


def as_lists(batch, on_gpu=True):
    """A batch as lists, after checking where it is."""
    if isinstance(batch, fl.Ragged):
        batch = {"values": batch.values, "offsets": batch.offsets}
    if isinstance(batch, dict):
        return {name: as_lists(value, on_gpu) for name, value in batch.items()}
    if on_gpu:
        assert batch.is_cuda if isinstance(batch, torch.Tensor) else batch.device.platform == "gpu"
    return batch.tolist()


@gpu
@pytest.mark.parametrize("output", ["torch", "jax"])
@pytest.mark.parametrize("pad", [None, {"ids": 0}])
@pytest.mark.parametrize(("workers", "executor"), [(0, "auto"), (2, "threads"), (2, "processes")])
def test_a_gpu_gets_numpys_batches_and_resumes_with_the_next(monkeypatch, output, pad, workers, executor):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if output == "jax" and pytest.importorskip("jax").default_backend() != "gpu":
        pytest.skip("needs JAX for CUDA")
    rows = fl.as_dataset({"ids": [np.arange(1 + row % 7) for row in range(90)], "row": np.arange(90)})
    expected = [as_lists(batch, on_gpu=False) for batch in fl.DataLoader(rows, 8, True, seed=3, pad=pad)]
    options = {"output": output, "device": "cuda", "num_workers": workers, "executor": executor}
    first, second = (fl.DataLoader(rows, 8, True, seed=3, pad=pad, **options) for _ in range(2))
    found = [as_lists(batch) for batch in islice(first, 5)]
    second.load_state_dict(first.state_dict())
    assert found + [as_lists(batch) for batch in second] == expected


@gpu
def test_a_text_iterators_batches_reach_the_gpu():
    fields = [text.Field("words", numericalizer=text.Vocab(), include_lengths=True), text.LabelField("label")]
    rows = text.TabularDataset([("a gem", "good"), ("dull", "bad")], fields)
    [((ids, lengths), label)] = text.Iterator(rows, 2, shuffle=False, output="torch", device="cuda")
    assert list(map(as_lists, (ids, lengths, label))) == [[[2, 3], [4, 1]], [2, 1], [[0], [1]]]


@gpu
def test_a_mesh_over_nccl_gets_its_tensors(monkeypatch, tmp_path):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        mesh = init_device_mesh("cuda", (1, 1, 1), mesh_dim_names=("pp", "dp", "tp"))
        batch = get_batch(next(iter(fl.DataLoader({"x": range(4)}, 4, output="torch", shard="auto"))), mesh)
        assert as_lists(batch["x"].full_tensor()) == [0, 1, 2, 3]
    finally:
        torch.distributed.destroy_process_group()
