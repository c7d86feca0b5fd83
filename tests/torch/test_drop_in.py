"""feedline.torch.DataLoader against PyTorch's own."""

import copy
import multiprocessing
import os
import pickle
import random
import time
from collections import OrderedDict, namedtuple
from collections.abc import Mapping
from itertools import islice

import numpy as np
import psutil
import pytest
import torch
from torch.utils import data

from feedline.torch import DataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

Point = namedtuple("Point", "x y")

ROWS = [
    lambda i: i,
    lambda i: (np.full(3, i, np.float32), i % 2),
    lambda i: {"x": torch.full((2, 2), i, dtype=torch.bfloat16), "y": i / 2, "ok": i % 2 == 0, "name": f"row {i}"},
    lambda i: Point(np.int16(i), [i, float(i), b"raw"]),
    lambda i: OrderedDict(a=(np.array(i), {"deep": np.full((2, 1500), i, np.uint16)}), b=np.float32(i)),
    lambda i: [i if i % 3 else i + 0.5, True if i % 2 else i],
    lambda i: (np.arange(12).reshape(3, 4).T * i, np.ones((1, 1), np.complex64)),
    lambda i: (np.zeros(1 + i // 5), 2**63 if i == 3 else i, None if i == 1 else np.array(["text"]) if i == 2 else 0),
]
# torch's own workers differ on these from its main process, whose rules hold here.
ODD_ROWS = [
    lambda i: (np.zeros(2, np.float64 if i % 2 else np.float32), np.ones(0, bool)),
    lambda i: torch.ones(2) if i % 2 else np.zeros(2, np.float32),
]


class Rows(data.Dataset):
    def __init__(self, size, row=int):
        self.size, self.row = size, row

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.row(index)


class RowsAtOnce(Rows):
    def __getitems__(self, indices):
        return [self.row(index + 100) for index in indices]


class Shares(data.IterableDataset):
    """Workers get shares of unlike size, in an order that they draw."""

    def __init__(self, size, row=int, shuffled=False):
        self.size, self.row, self.shuffled = size, row, shuffled

    def __iter__(self):
        info = data.get_worker_info()
        own = [i for i in range(self.size) if info is None or i * i % 7 % info.num_workers == info.id]
        if self.shuffled:
            random.shuffle(own)
            np.random.shuffle(own)
            own = [own[i] for i in torch.randperm(len(own))]
        return map(self.row, own)


class Eager(data.Sampler):
    """Draws as soon as it is begun, where torch's samplers wait for the first `next`."""

    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return iter(np.random.permutation(self.size).tolist())

    def __len__(self):
        return self.size


def described(value):
    """So that == compares types, dtypes and shapes too."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return type(value), value.dtype, tuple(value.shape), value.tolist()
    if isinstance(value, Mapping):
        return type(value), [(key, described(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [described(item) for item in value]
    return type(value), value


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def make_arguments(seed, workers, rows):
    rng = random.Random(seed)
    size, row = rng.choice([1, 2, 7, 12, 33]), rng.choice(rows)
    generator = rng.choice([None, torch.Generator().manual_seed(seed)])
    options = {"generator": generator, "num_workers": workers}
    if workers:
        options |= {"prefetch_factor": rng.choice([None, 1, 3]), "persistent_workers": rng.random() < 0.4}
    batching = {"batch_size": rng.choice([1, 2, 3, 5]), "drop_last": rng.random() < 0.3}
    if rng.random() < 0.15:
        batching = {"batch_size": None}
    elif rng.random() < 0.2:
        options["collate_fn"] = rng.choice([list, lambda rows: (len(rows), data.default_collate(rows))])
    if rng.random() < 0.25:
        return Shares(size, row, shuffled=not options.get("persistent_workers")), options | batching
    tensors = data.TensorDataset(torch.arange(size * 2.0).reshape(size, 2), torch.arange(size))
    dataset = rng.choice([Rows(size, row), Rows(size, row), RowsAtOnce(size, row), tensors])
    sampler = rng.choice(
        [
            None,
            None,
            Eager(size),
            list(range(size))[::-1],
            data.RandomSampler(dataset, True, 70, generator),
            data.SubsetRandomSampler(range(0, size, 2), generator),
            data.WeightedRandomSampler(range(1, size + 1), 9, generator=generator),
            data.DistributedSampler(dataset, 2, 1, seed=seed),
        ]
    )
    if sampler is None:
        return dataset, options | batching | {"shuffle": rng.random() < 0.8}
    if rng.random() < 0.25:
        return dataset, options | {"batch_sampler": data.BatchSampler(sampler, 4, False)}
    return dataset, options | batching | {"sampler": sampler}


def observed(kind, seed, workers):
    """Three passes, one cut short, between a model's own draws; and any errors in place of their batches."""
    seed_all(seed)
    dataset, options = make_arguments(seed, workers, ROWS if workers else ROWS + ODD_ROWS)
    loader, seen = kind(dataset, **options), []
    for epoch, most in enumerate([seed % 4, 999, 999]):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        batches = iter(loader)
        for _ in range(most):
            seen.append(torch.rand(()).item())
            try:
                seen.append(described(next(batches)))
            except StopIteration:
                break
            except (TypeError, RuntimeError, ValueError, AttributeError) as error:
                seen.append(type(error))
                error.__traceback__ = None  # with one, torch's iterator is collected late, and then waits 5 s a worker
        if kind is data.DataLoader and workers and (epoch == 2 or not loader.persistent_workers):
            batches._shutdown_workers()
    return seen, isinstance(dataset, Shares) or len(loader)


@pytest.fixture
def _forking():
    """PyTorch can give a lambda only to a forked worker, and from Python 3.14 on it does not fork unasked."""
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


@pytest.mark.usefixtures("_forking")
@pytest.mark.filterwarnings("ignore:.*promot")
@pytest.mark.parametrize(("workers", "seeds"), [(0, range(200)), (1, range(3)), (2, range(4, 10)), (3, range(20, 23))])
def test_any_arguments_and_rows_give_the_batches_that_torch_gives(workers, seeds):
    for seed in seeds:
        assert observed(DataLoader, seed, workers) == observed(data.DataLoader, seed, workers), seed


def test_a_tutorials_program_gives_the_same_with_only_the_import_changed():
    def program(loader_type):
        def pad(sentences):
            ids = torch.zeros(len(sentences), max(map(len, sentences)), dtype=torch.int64)
            for line, sentence in zip(ids, sentences, strict=True):
                line[: len(sentence)] = torch.tensor(sentence)
            return ids, ids == 0

        generator = torch.Generator().manual_seed(0)
        train, _ = data.random_split(Rows(50, lambda i: [i + 1] * (1 + i % 6)), [0.8, 0.2], generator=generator)
        loader = loader_type(train, batch_size=4, shuffle=True, collate_fn=pad, generator=generator)
        return [[(ids.tolist(), mask.tolist()) for ids, mask in loader] for _ in range(3)]

    epochs = program(DataLoader)
    assert epochs == program(data.DataLoader)
    assert len(epochs[0]) == 10
    assert epochs[0] != epochs[1] != epochs[2]


def test_the_users_generator_moves_when_it_would_with_torch_though_batches_travel_together():
    def after_a_break(kind, steps):
        generator = torch.Generator().manual_seed(0)
        batches = iter(kind(range(400), 2, True, num_workers=2, generator=generator))
        return [batch.tolist() for batch in islice(batches, steps)], generator.get_state().tolist()

    for steps in (196, 197):
        assert after_a_break(DataLoader, steps) == after_a_break(data.DataLoader, steps)


def test_a_sampler_of_the_users_is_drawn_only_as_far_ahead_as_prefetch_factor_says():
    drawn = []
    sampler = (drawn.append(index) or index for index in range(500))
    for step, _ in enumerate(islice(DataLoader(range(500), sampler=sampler, num_workers=2, prefetch_factor=3), 400)):
        assert len(drawn) == step + 7


def draws(_):
    return random.getrandbits(50), np.random.randint(1 << 50), torch.randint(1 << 50, ())


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("dataset", [Rows, Shares])
def test_no_two_workers_or_epochs_repeat_each_others_numbers(dataset, persistent):
    loader = DataLoader(dataset(16, draws), 2, num_workers=2, persistent_workers=persistent)
    numbers = [number for _ in range(2) for batch in loader for part in batch for number in part.tolist()]
    assert len(set(numbers)) == len(numbers) == 2 * 16 * 3


def test_a_stream_that_is_shared_out_gives_each_row_once():
    assert sorted(DataLoader(Shares(40), None, num_workers=3)) == list(range(40))


@pytest.mark.usefixtures("_forking")
def test_worker_init_fn_and_worker_info_work_as_with_torch():
    def init(number):
        info = data.get_worker_info()
        np.random.seed(torch.initial_seed() % 2**32)
        info.dataset.row = lambda i: (i, number, info.id, info.num_workers, info.seed, np.random.rand())

    def run(kind):
        seed_all(1)
        return described(list(kind(Rows(90), 2, num_workers=2, worker_init_fn=init)))

    assert run(DataLoader) == run(data.DataLoader)
    with pytest.raises(ZeroDivisionError):
        list(DataLoader(range(4), num_workers=1, worker_init_fn=lambda number: 1 / number))


def test_a_collate_rule_that_the_user_has_registered_is_followed(monkeypatch):
    monkeypatch.setitem(data._utils.collate.default_collate_fn_map, torch.Tensor, lambda batch, **_: len(batch))
    assert list(DataLoader([np.zeros(2)] * 3, 2)) == list(
        DataLoader(data.TensorDataset(torch.ones(3)), 2, collate_fn=len)
    )
    assert list(DataLoader(data.TensorDataset(torch.ones(3)), 2)) == [[2], [1]]


@pytest.mark.parametrize("kind", [dict, Mapping, tuple])
def test_a_rule_for_a_container_is_followed(monkeypatch, kind):
    monkeypatch.setitem(data._utils.collate.default_collate_fn_map, kind, lambda batch, **_: len(batch))
    assert list(DataLoader([(1, 2) if kind is tuple else {"a": 1}] * 3, 2)) == [2, 1]


SQUARE = np.arange(9.0).reshape(3, 3)


@pytest.mark.parametrize(
    "rows",
    [
        [SQUARE, SQUARE.T],
        [SQUARE[0], SQUARE[:, 1]],
        [np.zeros((2, 3)), np.zeros((3, 2))],
        [np.zeros(2), np.zeros(1), np.zeros(3)],
        [np.ones(2, np.int32), np.ones(2, np.float32)],
        [np.ones((0, 2))] * 2,
        [(1, 2), (3,)],
        [(1,), [2]],
        [{"a": 1}, {"b": 2}],
        [{"a": 1}, OrderedDict(b=3, a=2)],
    ],
)
def test_rows_that_differ_from_the_first_are_collated_or_refused_as_by_torch(rows):
    def outcome(kind):
        try:
            return described(next(iter(kind(rows, len(rows)))))
        except (RuntimeError, KeyError) as error:
            return type(error)

    assert outcome(DataLoader) == outcome(data.DataLoader)


def test_workers_put_no_tensor_in_dev_shm():
    def collate(rows):
        return data.default_collate(rows).is_shared()

    assert list(DataLoader([torch.ones(2)] * 2, 2, collate_fn=collate, num_workers=1)) == [False]


def test_persistent_workers_serve_every_epoch_and_end_with_their_loader():
    loader = DataLoader(Rows(4, lambda _: os.getpid()), None, num_workers=2, persistent_workers=True)
    pids = list(loader)
    next(iter(loader))
    assert list(loader) == pids
    assert len(copy.copy(loader)) == 4
    del loader
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.skipif(os.name == "nt", reason="writes to a pipe by its descriptor")
def test_persistent_workers_are_replaced_after_ctrl_c_in_the_middle_of_a_message(monkeypatch):
    def interrupted(connection, message):
        os.write(connection.fileno(), b"\0\0")
        raise KeyboardInterrupt

    loader = DataLoader(range(4), None, num_workers=1, persistent_workers=True)
    list(loader)
    with monkeypatch.context() as patch:
        patch.setattr("multiprocessing.connection.Connection.send_bytes", interrupted)
        with pytest.raises(KeyboardInterrupt):
            list(loader)
    assert list(loader) == [0, 1, 2, 3]


@pytest.mark.parametrize("ending", ["end", "break", "failure"])
def test_no_worker_is_left_even_while_an_exception_is_held(ending, new_threads):
    loader = DataLoader(Rows(400, lambda i: 1 / (ending != "failure" or i - 77)), 2, num_workers=2)
    held = None
    try:
        for step, _ in enumerate(loader):
            if ending == "break" and step == 3:
                break
    except ZeroDivisionError as error:
        held = error
    assert not multiprocessing.active_children()
    assert not new_threads()
    if ending == "failure":
        assert (held.__notes__, step, loader.state_dict()["step"]) == (["Raised on row 77."], 37, 38)


def test_timeout_and_a_dead_worker_are_runtime_errors():
    with pytest.raises(RuntimeError, match=r"timed out after 0\.1 seconds"):
        list(DataLoader(Rows(2, lambda _: time.sleep(3600)), num_workers=1, timeout=0.1))
    loader = DataLoader(Rows(8, lambda i: os._exit(7) if i == 3 else i), 2, num_workers=2, persistent_workers=True)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"status 7 while it had the rows \[2, 3\]"):
            list(loader)
        assert not multiprocessing.active_children()


def test_a_lambda_runs_in_a_spawned_worker_that_shares_a_shared_tensor():
    count = torch.zeros(()).share_memory_()
    rows = data.TensorDataset(torch.arange(4))
    loader = DataLoader(
        rows, 2, collate_fn=lambda r: r[0][0] + count.add_(1), num_workers=1, multiprocessing_context="spawn"
    )
    assert [batch.item() for batch in loader] == [1, 4]
    assert count == 2


def test_a_loader_that_has_run_can_be_pickled_and_data_pipes_run():
    loader = DataLoader(range(4), 2)
    next(iter(loader))
    assert described(list(pickle.loads(pickle.dumps(loader)))) == described(list(loader))
    assert list(DataLoader(data.datapipes.iter.IterableWrapper(range(3)), None)) == [0, 1, 2]
