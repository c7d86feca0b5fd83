"""One of four ranks, which notes what it sees on each kind of mesh. test_libai_mesh.py judges the notes."""

import pickle
import sys
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

from feedline import DataError
from feedline.torch import DistTensorData, Instance, build_nlp_test_loader, build_nlp_train_loader, get_batch
from tests.launch import leave

if torch.__version__ >= "2.5":
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor
else:
    from torch.distributed._tensor import Replicate, Shard, distribute_tensor

MESHES = {
    "pp-dp": (2, 2),
    "dp-tp": (2, 2),
    "pp-tp": (2, 2),
    **({"tp-pp-dp": (1, 2, 2)} if torch.__version__ >= "2.5" else {"pp-tp-dp": (2, 1, 2)}),  # see docs/from-libai.md
    "dp": (4,),
    "pp": (4,),
}
ROWS, TEST_ROWS, GLOBAL_BATCH, STEPS, RESUMED = 21, 13, 8, 8, 6  # step 6 is in the third epoch


class Lines(torch.utils.data.Dataset):
    def __init__(self, size):
        self.x = torch.randn(size, 3, generator=torch.Generator().manual_seed(0))

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return Instance(
            ids=DistTensorData(torch.tensor(index)),
            x=DistTensorData(self.x[index]),
            labels=DistTensorData(self.x[index].sum(0, keepdim=True), placement_idx=-1),
            names=f"row {index}",
        )


def weights():
    generator = torch.Generator().manual_seed(1)
    return torch.randn(3, 4, generator=generator), torch.randn(4, 1, generator=generator)


def train_loader(mesh, replicas, **options):
    return build_nlp_train_loader(Lines(ROWS), GLOBAL_BATCH // replicas, mesh=mesh, **{"num_workers": 0} | options)[0]


def held_out_loader(mesh, replicas):
    return build_nlp_test_loader(Lines(TEST_ROWS), GLOBAL_BATCH // replicas, num_workers=0, mesh=mesh)


def pipeline_loss(mesh, x, labels):
    """A layer on each of two stages. Only the last knows the loss."""
    first, second = (distribute_tensor(weight, mesh["dp"], [Replicate()]) for weight in weights())
    pair = mesh.get_group("pp")
    if mesh.get_local_rank("pp") == 0:
        dist.send((x @ first).relu().to_local(), dist.get_global_rank(pair, 1), pair)
        return None
    hidden = torch.empty(len(labels.to_local()), 4)
    dist.recv(hidden, dist.get_global_rank(pair, 0), pair)
    hidden = type(labels).from_local(hidden, mesh["dp"], [Shard(0)], shape=(len(labels), 4), stride=(4, 1))
    return ((hidden @ second - labels) ** 2).sum().full_tensor().item() / len(labels)


def tensor_parallel_loss(mesh, x, labels):
    """The first layer is split by columns and the second by rows."""
    first, second = (distribute_tensor(w, mesh, [Replicate(), Shard(1 - n)]) for n, w in enumerate(weights()))
    return (((x @ first).relu() @ second - labels) ** 2).sum().full_tensor().item() / len(labels)


def seen(value):
    if not isinstance(value, torch.Tensor):
        return value
    return {
        "ranks": sorted(value.device_mesh.mesh.flatten().tolist()),
        "shape": tuple(value.shape),
        "local": value.to_local(),
        "whole": None if value.device_mesh.get_coordinate() is None else value.full_tensor(),
    }


def observe(name, mesh):
    replicas = mesh["dp"].size() if "dp" in name else 1
    loss = {"pp-dp": pipeline_loss, "dp-tp": tensor_parallel_loss}.get(name)
    notes = {"rows": [], "batches": [], "losses": []}
    workers = 1 if name == "dp-tp" else 0
    for batch in [*islice(train_loader(mesh, replicas, num_workers=workers), STEPS), *held_out_loader(mesh, replicas)]:
        inputs = get_batch(batch, mesh)
        notes["rows"].append(batch.ids.tensor.tolist())
        notes["batches"].append({field: seen(value) for field, value in inputs.items()})
        notes["losses"].append(loss and loss(mesh, inputs["x"], inputs["labels"]))
    resumed = train_loader(mesh, replicas, consumed_samples=RESUMED * GLOBAL_BATCH)
    notes["resumed"] = [batch.ids.tensor.tolist() for batch in islice(resumed, STEPS - RESUMED)]

    def mixup(images, labels):  # as a random one does, it gives each rank another result
        return images + dist.get_rank(), labels + dist.get_rank()

    zeros = torch.zeros(2, 4, dtype=torch.bfloat16)
    batch = Instance(images=DistTensorData(zeros), labels=DistTensorData(zeros, placement_idx=-1))
    batch.same = DistTensorData(torch.tensor(dist.get_rank() == 0), ["broadcast", "broadcast"])
    batch.columns = DistTensorData(torch.arange(5)[None], ["split_0", "split_1"], -1)
    batch.columns.to_global(mesh)
    batch.columns.to_global(mesh)
    notes["odd"] = {field: seen(value) for field, value in get_batch(batch, mesh, mixup).items()}
    try:
        get_batch({"ragged": torch.zeros(2, 1 + dist.get_rank())}, mesh)
    except DataError as error:
        notes["error"] = str(error)
    return notes


def main():
    dist.init_process_group("gloo")
    notes = {
        name: observe(name, init_device_mesh("cpu", shape, mesh_dim_names=tuple(name.split("-"))))
        for name, shape in MESHES.items()
    }
    try:
        train_loader(init_device_mesh("cpu", (4,), mesh_dim_names=("data",)), 4)
    except ValueError as error:
        notes["misnamed"] = str(error)
    Path(sys.argv[1], f"{dist.get_rank()}.pickle").write_bytes(pickle.dumps(notes))
    leave()


if __name__ == "__main__":
    main()
