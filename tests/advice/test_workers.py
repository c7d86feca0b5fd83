"""Each error and warning of the workers, ranks, outputs and `feedline.torch` that gives a way out, and its result.

Those that need several processes or Ray are followed beside their other tests: in tests/executors/test_interrupts.py,
tests/loader/test_output.py and tests/comparison/test_ray_cluster.py.
"""

import dataclasses
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import warnings
from contextlib import contextmanager
from itertools import islice

import jax
import numpy as np
import pytest
import torch
from torch.utils import data

import feedline as fl
from feedline import torch as ft
from feedline.torch import DistTensorData, Instance
from tests.advice.advised import advised

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*fork", "ignore:This DataLoader will create")
forks = pytest.mark.skipif(multiprocessing.get_all_start_methods()[0] != "fork", reason="needs forked workers")

NUMBERS = fl.as_dataset(range(4))
BATCHES = [[0, 1], [2, 3]]


def served(loader):
    return [batch.tolist() for batch in loader]


@contextmanager
def warned(*phrases):
    """Checks for a warning that holds each of these phrases, and that points at this file."""
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        yield
    (found, *_) = (each for each in caught if all(phrase in str(each.message) for phrase in phrases))
    assert found.filename == __file__


@contextmanager
def noted(phrase):
    """As `advised`, for a note on an exception that is not feedline's."""
    with pytest.raises(TypeError) as caught:
        yield
    assert phrase in " ".join(caught.value.__notes__)


# Workers


def test_a_batch_that_has_no_pickle():
    def locked(rows):
        return rows, threading.Lock()

    with noted("Return plain data, or use num_workers=0"):
        list(fl.DataLoader(NUMBERS, 2, collate_fn=locked, num_workers=1))
    assert list(fl.DataLoader(NUMBERS, 2, collate_fn=list, num_workers=1)) == BATCHES
    assert [rows for rows, _ in fl.DataLoader(NUMBERS, 2, collate_fn=locked, num_workers=0)] == BATCHES


def test_rows_of_a_stream_that_have_no_pickle():
    def numbers(beside):
        return fl.Stream.from_generator(lambda _: ((n, beside) for n in range(4))).map(lambda row: row[0])

    with noted("Use plain data, or num_workers=0"):
        list(fl.DataLoader(numbers(threading.Lock()), 2, num_workers=1))
    assert served(fl.DataLoader(numbers("plain"), 2, num_workers=1)) == BATCHES
    assert served(fl.DataLoader(numbers(threading.Lock()), 2, num_workers=0)) == BATCHES


def test_a_class_that_a_worker_defines():
    with advised(Exception, "Define it before the loader starts"):
        list(fl.DataLoader(NUMBERS, 2, collate_fn=lambda rows: type("Late", (list,), {})(rows), num_workers=1))
    assert list(fl.DataLoader(NUMBERS, 2, collate_fn=type("Early", (list,), {}), num_workers=1)) == BATCHES


def test_an_open_file_under_spawn(tmp_path, monkeypatch):
    class Bytes:
        def __init__(self, file=None):
            self.path, self.file = str(tmp_path / "bytes"), file

        def __len__(self):
            return 4

        def __getitem__(self, index):
            self.file = self.file or open(self.path, "rb")  # noqa: PTH123, SIM115
            self.file.seek(index)
            return self.file.read(1)[0]

    (tmp_path / "bytes").write_bytes(bytes(range(4)))
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none=False: "spawn")
    with (tmp_path / "bytes").open("rb") as file:
        with pytest.raises(Exception, match=r"Open files and connections at their first use.*or use num_workers=0"):
            list(fl.DataLoader(Bytes(file), 2, num_workers=1))
        assert served(fl.DataLoader(Bytes(file), 2, num_workers=0)) == BATCHES
    assert served(fl.DataLoader(Bytes(), 2, num_workers=1)) == BATCHES


def test_a_script_without_a_guard(tmp_path):
    def run(guard):
        script = "import multiprocessing, feedline as fl\nmultiprocessing.set_start_method('spawn', force=True)\n"
        script += guard + "print(*fl.DataLoader(fl.as_dataset(range(4)).map(abs), 2, num_workers=1))"
        (tmp_path / "script.py").write_text(script)
        return subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=200)

    assert 'must stand under if __name__ == "__main__"' in run("").stderr
    assert run('if __name__ == "__main__": ').stdout == "[0 1] [2 3]\n"


@forks
def test_a_worker_that_dies():
    parent = os.getpid()

    def greedy(rows):
        return rows if len(rows) <= 2 else os.kill(os.getpid(), signal.SIGKILL)

    def crashing(rows):
        return rows if os.getpid() == parent else os._exit(3)

    with advised(RuntimeError, "smaller batches"):
        list(fl.DataLoader(NUMBERS, 4, collate_fn=greedy, num_workers=1))
    assert list(fl.DataLoader(NUMBERS, 2, collate_fn=greedy, num_workers=1)) == BATCHES
    with advised(RuntimeError, "use num_workers=0"):
        list(fl.DataLoader(NUMBERS, 2, collate_fn=crashing, num_workers=1))
    assert list(fl.DataLoader(NUMBERS, 2, collate_fn=crashing, num_workers=0)) == BATCHES


# Global generators

DRAWS = {"random": random.random, "numpy": np.random.random, "torch": lambda: torch.rand(()).item()}


def seed_all():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def trained(source, draw, **options):
    """The batches of a run whose model draws from the same generator."""
    seed_all()
    return [(batch.tolist(), draw())[0] for batch in fl.DataLoader(source, 2, **options)]


@pytest.mark.parametrize("name", DRAWS)
def test_a_map_that_shares_a_global_generator(name):
    draw = DRAWS[name]
    drawing = NUMBERS.map(lambda _: draw())
    seed_all()
    expected = [[draw(), draw()], [draw(), draw()]]
    with warned(f"global generator of {name} on", "Use random_map", "num_workers=0", "num_workers=2 with no executor"):
        assert trained(drawing, lambda: None) == expected  # the warning changes no result
    for source, workers in (NUMBERS.random_map(lambda _, rng: rng.random()), None), (drawing, 0), (drawing, 2):
        first = trained(source, draw, num_workers=workers)
        assert first == trained(source, draw, num_workers=workers)
        assert len({number for batch in first for number in batch}) == 4


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (NUMBERS, {"collate_fn": np.random.permutation}),
        (NUMBERS.map_batches(np.random.permutation), {"num_workers": 2, "executor": "threads"}),
        (fl.Stream.from_generator(lambda _: np.random.permutation(4)), {}),
        (fl.Stream.from_generator(lambda _: range(4)).filter(lambda _: np.random.random() < 1), {"num_workers": 1}),
    ],
)
def test_other_code_that_shares_a_global_generator(source, options):
    with warned("global generator of numpy", "num_workers=0"):
        trained(source, np.random.random, **options)
    alone = options | {"num_workers": 0}
    assert trained(source, np.random.random, **alone) == trained(source, np.random.random, **alone)


def test_a_model_that_draws_alone_gets_no_warning():
    assert trained(NUMBERS.map(abs), lambda: [draw() for draw in DRAWS.values()]) == BATCHES


# Ranks and passes


@pytest.fixture
def launched(monkeypatch):
    def launch(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return launch


def check_choices():
    assert (
        served(fl.DataLoader(NUMBERS, 2, shard="auto")) == served(fl.DataLoader(NUMBERS, 2, shard=(1, 2))) == [[2, 3]]
    )
    assert served(fl.DataLoader(NUMBERS, 2, shard=False)) == BATCHES


CHOICES = ('shard="auto"', "shard=(rank, world_size)", "shard=False")


@pytest.mark.parametrize(("shard", "error"), [(None, ValueError), ("yes", ValueError), (True, TypeError)])
def test_no_usable_shard_under_a_launcher(launched, shard, error):
    launched(RANK=1, WORLD_SIZE=2)
    with advised(error, *CHOICES):
        fl.DataLoader(NUMBERS, 2, shard=shard)
    check_choices()


def test_no_shard_under_mpi(launched):
    launched(PMI_RANK=1, PMI_SIZE=2)
    with warned(*CHOICES):
        fl.DataLoader(NUMBERS, 2)
    check_choices()


def test_a_world_size_without_a_rank(launched):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    launched(WORLD_SIZE=2)
    with advised(ValueError, "Start torch.distributed first, or give a shard"):
        len(fl.DataLoader(NUMBERS, 2, shard="auto"))
    torch.distributed.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
    try:
        check_choices()
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")
def test_a_slurm_shell_behind_another_command(launched):
    command = [sys.executable, "-c", "print(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as task:
        task.stdout.readline()
        launched(SLURM_PROCID=0, SLURM_STEP_NUM_TASKS=2, SLURM_PTY_PORT=1, SLURM_TASK_PID=task.pid)
        with warned("give shard=False"):
            assert served(fl.DataLoader(NUMBERS, 2, shard="auto")) == [[0, 1]]
        assert served(fl.DataLoader(NUMBERS, 2, shard=False)) == BATCHES
        task.communicate(b"\n")


def test_a_peek_on_one_rank():
    peeking, other = (fl.DataLoader(range(20), 2, shuffle=True, shard=(rank, 2)) for rank in range(2))
    next(iter(peeking))
    with warned("Call loader.set_epoch(epoch) on every rank"):
        next(iter(peeking))
    for loader in (peeking, other):
        loader.set_epoch(0)
    assert sorted(np.concatenate([*peeking, *other])) == list(range(20))


def test_two_passes_at_once():
    loader = fl.DataLoader(NUMBERS, 2)
    with advised(RuntimeError, "use two loaders"):
        list(zip(loader, loader, strict=True))
    assert [served(pair) for pair in zip(loader, fl.DataLoader(NUMBERS, 2), strict=True)] == [[b, b] for b in BATCHES]


def test_a_ranks_batch_of_bad_records():
    def checked(number):
        if number == 0:
            raise fl.DataError("zero.")
        return number

    loader = fl.DataLoader(NUMBERS.map(checked), 1, shard=(0, 2), on_error="skip")
    with warnings.catch_warnings(action="ignore"):
        with advised(fl.DataError, "Mend the records in loader.skipped, or use larger batches"):
            list(loader)
        assert [error.record for error in loader.skipped] == [0]
        assert served(fl.DataLoader(NUMBERS.map(checked), 2, shard=(0, 2), on_error="skip")) == [[1]]


# Outputs


@pytest.mark.parametrize("output", ["torch", "jax"])
def test_a_device_for_numpy(output):
    with advised(ValueError, f'output="{output}"'):
        fl.DataLoader(NUMBERS, 2, device="cpu")
    assert served(fl.DataLoader(NUMBERS, 2, device="cpu", output=output)) == BATCHES


def test_a_gpu_that_is_not_there():
    with advised(ValueError, "For the CPU, give no device"):
        fl.DataLoader(NUMBERS, 2, output="torch", device="cuda:99")
    assert served(fl.DataLoader(NUMBERS, 2, output="torch")) == BATCHES


def test_a_jax_device_given_as_a_number():
    with advised(TypeError, "a jax.Device, a Sharding or a name"):
        fl.DataLoader(NUMBERS, 2, output="jax", device=0)
    cpu = jax.devices("cpu")[0]
    for device in (cpu, jax.sharding.SingleDeviceSharding(cpu), "cpu:0"):
        assert served(fl.DataLoader(NUMBERS, 2, output="jax", device=device)) == BATCHES


def test_an_integer_too_large_for_jax():
    rows = fl.as_dataset({"id": [2**40], "x": [1]})
    with advised(fl.DataError, 'jax.config.update("jax_enable_x64", True)', "leave the column out with keep"):
        list(fl.DataLoader(rows, 1, output="jax"))
    assert [list(batch) for batch in fl.DataLoader(rows.keep("x"), 1, output="jax")] == [["x"]]
    jax.config.update("jax_enable_x64", True)
    try:
        assert [batch["id"].tolist() for batch in fl.DataLoader(rows, 1, output="jax")] == [[2**40]]
    finally:
        jax.config.update("jax_enable_x64", False)


def test_tensors_in_an_unknown_object():
    class Plain:
        def __init__(self, x):
            self.x = x

    class Movable(Plain):
        def to(self, device):
            return Movable(self.x.to(device))

    def device_of(kind):
        loader = fl.DataLoader(
            NUMBERS, 4, collate_fn=lambda rows: kind(torch.tensor(rows)), output="torch", device="meta"
        )
        return next(iter(loader)).x.device.type

    with warned("inside a Plain", "Make it a dataclass", "to(device)"):
        assert device_of(Plain) == "cpu"
    assert device_of(Movable) == device_of(dataclasses.make_dataclass("Pair", ["x"])) == "meta"


# The drop-in


def test_a_timeout_without_workers():
    with advised(ValueError, "give num_workers, or leave timeout out"):
        list(ft.DataLoader(range(4), 2, timeout=100))
    assert (
        served(ft.DataLoader(range(4), 2, timeout=100, num_workers=1)) == served(ft.DataLoader(range(4), 2)) == BATCHES
    )


@pytest.mark.parametrize("ignored", [{"in_order": False}, {"pin_memory_device": "cuda"}])
def test_an_argument_that_the_drop_in_ignores(ignored):
    if not hasattr(ft.DataLoader([]), *ignored):
        pytest.skip("this torch has no such argument")
    with warned(*ignored, "Leave it out"):
        assert served(ft.DataLoader(range(4), 2, num_workers=2, **ignored)) == BATCHES
    assert served(ft.DataLoader(range(4), 2, num_workers=2)) == BATCHES


def test_assigning_shuffle_or_a_generator():
    def generator():
        return torch.Generator().manual_seed(1)

    ordered, shuffled = ft.DataLoader(range(4), 2), ft.DataLoader(range(20), 2, shuffle=True)
    with warned("Build a new DataLoader with shuffle="):
        ordered.shuffle = True
    with warned("Build a new DataLoader with generator="):
        shuffled.generator = generator()
    assert served(ordered) == BATCHES
    ours, theirs = (
        kind(range(20), 2, shuffle=True, generator=generator()) for kind in (ft.DataLoader, data.DataLoader)
    )
    assert served(ours) == served(theirs)


@pytest.mark.parametrize(
    ("name", "value"), [("collate_fn", sum), ("num_workers", 2), ("worker_init_fn", abs), ("pin_memory", True)]
)
def test_assigning_what_persistent_workers_keep(name, value):
    loader = ft.DataLoader(range(4), 2, num_workers=1, persistent_workers=True)
    assert served(loader) == BATCHES
    setattr(loader, name, getattr(loader, name))
    with warned("persistent workers have started", f"Build a new DataLoader with {name}="):
        setattr(loader, name, value)
    loader._iterator._close()


def test_assignments_that_act_do_not_warn():
    class Own(ft.DataLoader):
        def __init__(self, rows, shuffle):
            super().__init__(rows, 2, shuffle, num_workers=1)
            self.shuffle = shuffle

    loader = Own(range(4), False)
    assert served(loader) == BATCHES
    loader.collate_fn = sum
    assert list(loader) == [1, 5]


class Rows(data.IterableDataset):
    def __init__(self, rows, shared=False):
        self.rows, self.shared = rows, shared

    def __len__(self):
        return 4

    def __iter__(self):
        worker = data.get_worker_info()
        return islice(self.rows, worker.id, None, worker.num_workers) if self.shared else iter(self.rows)


def resumed(make):
    """The batches that a new loader gives from the state after another's first."""
    first = make()
    batches = iter(first)
    next(batches)
    second = make()
    second.load_state_dict(first.state_dict())
    return served(second), served(batches)


def test_the_state_of_a_data_pipe():
    pipe = data.datapipes.iter.IterableWrapper
    with advised(fl.StateError, "Wrap the pipe in an IterableDataset"):
        ft.DataLoader(pipe(range(4)), 2).state_dict()
    assert resumed(lambda: ft.DataLoader(Rows(pipe(range(4))), 2)) == ([[2, 3]], [[2, 3]])


def test_workers_that_each_yield_every_row():
    def rows(shared):
        loader = ft.DataLoader(Rows(range(4), shared), None, num_workers=2)
        return len(loader), sorted(loader)

    with warned("each must yield only its own share", "get_worker_info"):
        rows(False)
    assert rows(True) == (4, [0, 1, 2, 3])


def test_a_sampler_that_cannot_be_run_again():
    class Hidden:
        def __init__(self):
            self.draw = random.Random().random

        def __iter__(self):
            return (int(self.draw() * 10**6) for _ in range(6))

    class Kept(Hidden):
        def __init__(self):
            self.generator = random.Random()
            self.draw = self.generator.random

    class Global:
        def __iter__(self):
            return (random.randrange(10**6) for _ in range(6))

    class AtOnce:
        def __iter__(self):
            return iter(list(Global().__iter__()))

    def loaders(sampler):
        return lambda: ft.DataLoader(range(10**6), 2, sampler=sampler())

    with advised(fl.StateError, "Keep its random generator as an attribute", "draw the whole order"):
        resumed(loaders(Hidden))
    for sampler in (Kept, AtOnce):
        ours, expected = resumed(loaders(sampler))
        assert ours == expected
        assert len(ours) == 2


# Hugging Face's Trainer


class Trainer(ft.HuggingFaceTrainerMixin):
    def __init__(self, loader):
        self.train_dataset = loader


def test_what_the_trainer_cannot_train_from():
    stream = fl.Stream.from_generator(lambda _: range(4))
    with advised(TypeError, "must be a feedline.DataLoader"):
        Trainer(NUMBERS).get_train_dataloader()
    with advised(ValueError, 'Give the loader output="torch"'):
        Trainer(fl.DataLoader(NUMBERS, 2)).get_train_dataloader()
    with advised(TypeError, "unless it is given steps"):
        Trainer(fl.DataLoader(stream, 2, output="torch")).get_train_dataloader()
    assert served(Trainer(fl.DataLoader(stream, 2, steps=2, output="torch")).get_train_dataloader()) == BATCHES


# LiBai

INSTANCES = [Instance(x=torch.tensor(number)) for number in range(4)]
IN_ORDER = {"num_workers": 0, "shuffle": False}


def fields(loader, steps=2):
    return [batch.x.tolist() for batch in islice(loader, steps)]


def test_the_length_of_a_training_loader():
    loader, _, _ = ft.build_nlp_train_loader(INSTANCES, 2, **IN_ORDER)
    with advised(TypeError, "itertools.islice(loader, steps)"):
        len(loader)
    assert fields(loader, 3) == [*BATCHES, [0, 1]]


def test_a_sampler_for_a_builder():
    with advised(TypeError, "Give shuffle=, drop_last= or weights=", "DataLoader with collate_fn=Instance.stack"):
        ft.build_nlp_test_loader(INSTANCES, 2, sampler=range(4))
    assert fields(ft.build_nlp_test_loader(INSTANCES, 3, drop_last=True, **IN_ORDER)) == [[0, 1, 2]]
    assert fields(ft.build_nlp_train_loader(INSTANCES, 2, weights=[0, 0, 0, 1], num_workers=0)[0]) == [[3, 3]] * 2
    assert fields(ft.DataLoader(INSTANCES, 2, sampler=range(4), collate_fn=Instance.stack)) == BATCHES


@pytest.mark.parametrize("build", [ft.build_nlp_train_loader, ft.build_image_train_loader])
def test_what_a_training_builder_ignores(build):
    def reversed_rows(parts):
        return parts[0][::-1]

    with warned("test_batch_size is ignored", "build_*_test_loader"):
        assert fields(build(INSTANCES, 2, 4, **IN_ORDER)[0]) == BATCHES
    assert fields(ft.build_nlp_test_loader(INSTANCES, 4, num_workers=0)) == [[0, 1, 2, 3]]
    with warned("Give dataset_mixer([dataset]) as the dataset"):
        assert fields(build(INSTANCES, 2, dataset_mixer=reversed_rows, **IN_ORDER)[0]) == BATCHES
    assert fields(build(reversed_rows([INSTANCES]), 2, **IN_ORDER)[0]) == [[3, 2], [1, 0]]


def test_assigning_to_a_built_loader():
    loader, _, _ = ft.build_nlp_train_loader(INSTANCES, 2, **IN_ORDER)
    with warned("Give consumed_samples to the builder"):
        loader.consumed_samples = 2
    with warned("assigning shuffle changes no batch"):
        loader.shuffle = True
    assert fields(loader) == BATCHES
    assert fields(ft.build_nlp_train_loader(INSTANCES, 2, consumed_samples=2, **IN_ORDER)[0]) == BATCHES[::-1]


def test_instances_for_jax():
    def collate(rows):
        return np.array([row.x for row in rows])

    with warned("Give a collate_fn that makes arrays"):
        assert fields(ft.build_nlp_test_loader(INSTANCES, 2, output="jax", num_workers=0)) == BATCHES
    batches = list(ft.build_nlp_test_loader(INSTANCES, 2, output="jax", collate_fn=collate, num_workers=0))
    assert isinstance(batches[0], jax.Array)
    assert served(batches) == BATCHES


@pytest.fixture
def mesh():
    """A function that makes a mesh of this one process."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    yield lambda *names: init_device_mesh("cpu", (1,) * len(names), mesh_dim_names=names)
    torch.distributed.destroy_process_group()


def test_a_mesh_with_other_names_or_beside_a_shard(mesh):
    with advised(ValueError, 'mesh_dim_names=("pp", "dp")'):
        ft.build_nlp_test_loader(INSTANCES, 2, mesh=mesh("data"))
    with warned("mesh is ignored", "Give one of the two"):
        assert fields(ft.build_nlp_test_loader(INSTANCES, 2, mesh=mesh("dp"), shard=(1, 2), num_workers=0)) == [[2, 3]]
    assert fields(ft.build_nlp_test_loader(INSTANCES, 2, mesh=mesh("pp", "dp"), num_workers=0)) == BATCHES


def test_splitting_an_axis_that_a_tensor_lacks(mesh):
    with advised(fl.DataError, 'Give its sbp_list "broadcast"'):
        ft.get_batch({"x": torch.tensor(3)}, mesh("dp"))
    field = DistTensorData(torch.tensor(3), ["broadcast", "broadcast"])
    assert ft.get_batch({"x": field}, mesh("dp"))["x"].to_local().item() == 3


def test_an_additive_mask():
    mask = torch.tensor([[0.0, -torch.inf]])
    with advised(fl.DataError, "(mask == 0)"):
        ft.get_batch({"attention_mask": mask})
    assert ft.get_batch({"attention_mask": mask == 0})["attention_mask"].tolist() == [[True, False]]


def test_rows_that_are_no_instances():
    with advised(TypeError, "Return Instance(**fields)", "from a map, or give a collate_fn"):
        list(ft.build_nlp_test_loader(NUMBERS, 2, num_workers=0))
    mapped = NUMBERS.map(lambda number: Instance(x=torch.tensor(number)))
    assert fields(ft.build_nlp_test_loader(mapped, 2, num_workers=0)) == BATCHES
    assert list(ft.build_nlp_test_loader(NUMBERS, 2, collate_fn=list, num_workers=0)) == BATCHES


@pytest.mark.parametrize(
    ("odd", "advice"),
    [
        (Instance(x=[1]), "Use torch.as_tensor"),
        (Instance(x=torch.tensor([1, 1])), "Pad the rows to one shape"),
        (Instance(x=torch.tensor([1.0])), "Give every row the same dtype"),
        (Instance(y=torch.tensor([1])), "Give every row the same"),
    ],
)
def test_rows_that_do_not_stack(odd, advice):
    first = Instance(x=torch.tensor([0]))
    with advised(fl.DataError, advice):
        list(ft.build_nlp_test_loader([first, odd], 2, num_workers=0))
    (value,) = odd.get_fields().values()
    mended = Instance(x=torch.as_tensor(value)[:1].long())
    assert fields(ft.build_nlp_test_loader([first, mended], 2, num_workers=0)) == [[[0], [1]]]


def test_a_field_that_is_no_tensor_or_is_placed_wrongly():
    with advised(TypeError, "Use torch.as_tensor"):
        DistTensorData([0, 1])
    with advised(ValueError, '["split_0", "broadcast"]'):
        DistTensorData(torch.as_tensor([0, 1]), "split_0")
    field = DistTensorData(torch.as_tensor([0, 1]), ["split_0", "broadcast"])
    assert ft.get_batch({"x": field})["x"].tolist() == [0, 1]


def test_fill_last_with_a_fields_name():
    with advised(ValueError, "Choose another name"):
        list(ft.build_nlp_test_loader(INSTANCES, 3, fill_last="x", num_workers=0))
    loader = ft.build_nlp_test_loader(INSTANCES, 3, fill_last="real", num_workers=0)
    assert [batch.real.tensor.tolist() for batch in loader] == [[True] * 3, [True, False, False]]
