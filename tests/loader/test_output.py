import json
import os
import socket
import subprocess
import sys
from collections import UserDict, UserList, deque, namedtuple
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import jax
import numpy as np
import pytest
import torch

import feedline as fl
from feedline.torch import DistTensorData, Instance

ROWS = {"ids": [[1, 2], [3]], "x": np.ones((2, 3), np.float16), "ok": [True, False], "text": ["a", "b"]}


def first(source, **options):
    return next(iter(fl.DataLoader(source, 2, **options)))


def test_torch_keeps_types_text_and_ragged_columns():
    batch = first(ROWS, output="torch")
    assert (batch["x"].dtype, batch["ok"].dtype, batch["text"]) == (torch.float16, torch.bool, ["a", "b"])
    assert isinstance(batch["ids"].values, torch.Tensor)
    assert (batch["ids"].lengths.tolist(), batch["ids"].tolist()) == ([2, 1], [[1, 2], [3]])


def test_torch_batches_go_to_the_device_in_any_structure():
    @dataclass
    class Pair:
        x: float
        y: int

    pair = first([Pair(0.5, 1), Pair(1.5, 2)], output="torch", device="meta")
    inputs, label = first([({"x": torch.ones(2)}, 0)] * 2, output="torch", device="meta")
    made = first(
        range(2), collate_fn=lambda rows: [torch.tensor(rows), np.array(rows)[::-1]], output="torch", device="meta"
    )
    assert {tensor.device.type for tensor in (pair.x, pair.y, inputs["x"], label, *made)} == {"meta"}


def collated(batch, **options):
    return first(range(2), collate_fn=lambda rows: batch, **{"output": "torch", "device": "meta"} | options)


@dataclass(frozen=True)
class Frozen:
    x: object


class Movable:
    def __init__(self, x):
        self.parts = {"x": [x]}

    def to(self, device):
        return Movable(self.parts["x"][0].to(device))


Email = namedtuple("Email", "to x")
CONTAINERS = {
    "list": (lambda x: ["a", None, x], lambda made: made[2]),
    "dicts in a list": (lambda x: [{"n": 1}, {"x": x}], lambda made: made[1]["x"]),
    "named tuple": (lambda x: Email("me", x), lambda made: made.x),
    "deque": (lambda x: deque([x]), lambda made: made[0]),
    "UserList": (lambda x: UserList([x]), lambda made: made[0]),
    "UserDict": (lambda x: UserDict(x=[x]), lambda made: made["x"][0]),
    "read-only mapping": (lambda x: MappingProxyType({"x": x}), lambda made: made["x"]),
    "namespace": (lambda x: SimpleNamespace(x=x), lambda made: made.x),
    "dataclass": (Frozen, lambda made: made.x),
    "Instance": (lambda x: Instance(x=DistTensorData(x)), lambda made: made.x.tensor),
    "object with to": (Movable, lambda made: made.parts["x"][0]),
    "torch's own tuple": (lambda x: x.max(0), lambda made: made.values),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_device_reaches_a_tensor_in_any_container_and_leaves_the_original(kind):
    wrap, unwrap = CONTAINERS[kind]
    original = wrap(torch.ones(2))
    for made in (collated(original), collated({"column": [original]})["column"][0]):
        assert (type(made), unwrap(made).device.type, unwrap(original).device.type) == (type(original), "meta", "cpu")


def test_objects_without_tensors_are_handed_over_as_they_are():
    class Quantity:
        def to(self, unit):
            raise ValueError(f"no unit {unit}")

    cycle = {"x": np.ones(2)}
    cycle["self"] = [cycle]
    objects = [np.ones(2), cycle, Quantity(), Frozen(1), Frozen]
    made = collated({"objects": objects, "shape": torch.Size([2, 3])})
    assert made["objects"] is objects
    assert (type(made["shape"]), made["shape"]) == (torch.Size, (2, 3))


def test_a_packed_sequence_keeps_its_batch_sizes_on_the_cpu():
    made = collated({"x": torch.nn.utils.rnn.pack_sequence([torch.ones(3), torch.ones(2)])})["x"]
    assert (made.data.device.type, made.batch_sizes.tolist()) == ("meta", [2, 2, 1])


JAX_PROCESS = """
import json, sys
from unittest import mock
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
import feedline as fl

address, rank = sys.argv[1], int(sys.argv[2])
# gloo would listen on the machine's own address
jax.config.update("jax_cpu_collectives_implementation", "none" if jax.__version__ == "0.5.0" else None)
jax.distributed.initialize(address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address)
mesh = Mesh(np.array(jax.devices()), ("rows",))
split, replicated = NamedSharding(mesh, PartitionSpec("rows")), NamedSharding(mesh, PartitionSpec())

def run(source, size=2, device=split, shard="auto", **options):
    try:
        batches = list(fl.DataLoader(source, size, shard=shard, output="jax", device=device, **options))
    except (ValueError, fl.DataError) as error:
        return str(error)
    return [[batch["x"].shape, batch["x"].addressable_data(0).tolist()] for batch in batches]

even, odd, ragged = {"x": range(8)}, {"x": range(7)}, {"x": [[1], [2, 3], [4], [5]]}
listed = lambda rows: {"x": np.array([row["x"] for row in rows]), "more": ["a", jax.numpy.ones(2)]}
found = {
    "even": run(even),
    "odd": run(odd),
    "dropped": run(odd, drop_last=True),
    "filled": run(odd, fill_last="real"),
    "steps": run(odd, steps=2),
    "stream": run(fl.Stream.from_generator(lambda _: [{"x": 0}] * 8)),
    "skip": run(even, on_error="skip"),
    "skip filled": run(even, on_error="skip", fill_last="real"),
    "ragged": run(ragged),
    "padded": run(ragged, pad=0),
    "budget": run(ragged, None, max_tokens=4, bucket_by="x", pad=fl.Pad(length=2)),
    "fixed": run(ragged, pad=fl.Pad(length=2)),
    "replicated": run(even, device=replicated),
}
batch = next(iter(fl.DataLoader(even, 2, shard="auto", output="jax", device=split, collate_fn=listed)))
found["listed"] = batch["more"][1].shape
with mock.patch("jax.experimental.multihost_utils.assert_equal"):  # device_put's own check, which needs collectives
    found["whole"] = run(even, 4, shard=False)
    found["whole replicated"] = run(even, 4, replicated, shard=False)
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def jax_processes():
    """What each of two JAX processes found: for each batch its global shape and this process's part, or the error."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    options = {"env": environment | {"JAX_PLATFORMS": "cpu"}, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", JAX_PROCESS, address, rank], **options) for rank in "01"]
    try:
        found = [json.loads(process.communicate(timeout=200)[0].splitlines()[-1]) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return {name: [each[name] for each in found] for name in found[0]}


def test_the_batches_of_jax_processes_make_up_one_array(jax_processes):
    assert jax_processes["even"] == [[[[4], [0, 1]], [[4], [4, 5]]], [[[4], [2, 3]], [[4], [6, 7]]]]
    assert jax_processes["whole"] == jax_processes["skip filled"] == jax_processes["even"]
    assert jax_processes["whole replicated"] == [[[[4], [0, 1, 2, 3]], [[4], [4, 5, 6, 7]]]] * 2
    assert jax_processes["dropped"] == [[[[4], [0, 1]]], [[[4], [2, 3]]]]
    assert [batches[1] for batches in jax_processes["filled"]] == [[[4], [4, 5]], [[4], [6, 6]]]
    assert [batches[1] for batches in jax_processes["steps"]] == [[[4], [4, 5]], [[4], [6, 0]]]
    assert jax_processes["fixed"] == [[[[4, 2], [[1, 0], [2, 3]]]], [[[4, 2], [[4, 0], [5, 0]]]]]
    assert jax_processes["listed"] == [[4], [4]]


@pytest.mark.parametrize(
    ("case", "advice"),
    [
        ("odd", "drop_last=True, fill_last or steps"),
        ("stream", "drop_last=True, fill_last or steps"),
        ("skip", "give fill_last"),
        ("ragged", "fl.Pad(length=...)"),
        ("padded", "fl.Pad(length=...)"),
        ("budget", "batch_size in place of max_tokens"),
        ("replicated", "shard=False"),
    ],
)
def test_jax_processes_all_refuse_batches_that_make_no_one_array(jax_processes, case, advice):
    assert [advice in message for message in jax_processes[case]] == [True, True]


def test_jax_narrows_as_it_does_itself_but_refuses_an_integer_that_would_wrap():
    batch = first({**ROWS, "y": [0.5, 1.5]}, output="jax", device="cpu", pad=0)
    assert isinstance(batch["ids"], jax.Array)
    assert (batch["ids"].dtype, batch["y"].dtype, batch["ids"].tolist()) == (np.int32, np.float32, [[1, 2], [3, 0]])
    with pytest.raises(fl.DataError, match=r'column "id": the value 2147483648 does not fit int32.*jax_enable_x64'):
        first({"id": [1, 2**31]}, output="jax")
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64():
        assert first({"id": [1, 2**31]}, output="jax")["id"].tolist() == [1, 2**31]


@pytest.mark.parametrize("output", ["torch", "jax"])
def test_an_unknown_device_fails_when_the_loader_is_built(output):
    with pytest.raises(ValueError, match="abacus"):
        fl.DataLoader(ROWS, 2, output=output, device="abacus")
