"""Train with DistributedDataParallel, and resume from the very next row on any number of ranks.

torchrun --nproc-per-node 3 examples/train_ddp.py train.csv valid.csv checkpoint.pt

Both files hold numbers, and the last column is the one to predict. Kill the job at any time, and run it again.
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # if first imported after the group is made, it keeps gloo's threads alive into the exit
from torch.nn.functional import mse_loss

import feedline as fl

EPOCHS, STEPS_A_CHECKPOINT = 3, 10


def read(path: str) -> fl.Dataset:
    table = fl.read(path)
    *features, target = table.columns
    return table.stack("x", features).stack("y", [target])


def save(checkpoint: Path, parts: dict) -> None:
    """The loader's state is the same on every rank, so one rank saves for all."""
    if dist.get_rank() == 0:
        draft = checkpoint.with_suffix(".draft")
        torch.save({name: part.state_dict() for name, part in parts.items()}, draft)
        draft.replace(checkpoint)  # a kill while writing leaves the last checkpoint whole


def train(dataset: fl.Dataset, checkpoint: Path) -> torch.nn.Module:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(len(dataset[0]["x"]), 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    loader = fl.DataLoader(dataset, batch_size=16, shuffle=True, shard="auto", output="torch")

    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)

    replica = torch.nn.parallel.DistributedDataParallel(model)
    for _ in range(loader.epoch, EPOCHS):
        for step, batch in enumerate(loader, start=1):  # every rank gets as many steps, so none waits for ever
            optimizer.zero_grad()
            mse_loss(replica(batch["x"]), batch["y"]).backward()
            optimizer.step()
            if step % STEPS_A_CHECKPOINT == 0:
                save(checkpoint, parts)
        save(checkpoint, parts)
    return model


@torch.no_grad()
def evaluate(model: torch.nn.Module, dataset: fl.Dataset) -> tuple[float, int]:
    """No row is repeated or dropped to even out the ranks, so their sums add up to the exact error."""
    totals = torch.zeros(2, dtype=torch.float64)
    for batch in fl.DataLoader(dataset, batch_size=50, shard="auto", output="torch"):
        totals[0] += mse_loss(model(batch["x"]).double(), batch["y"].double(), reduction="sum")
        totals[1] += len(batch["y"])
    dist.all_reduce(totals)
    squares, rows = totals.tolist()
    return squares / rows, int(rows)


if __name__ == "__main__":
    train_path, valid_path, checkpoint_path = sys.argv[1:]
    dist.init_process_group("gloo")
    error, rows = evaluate(train(read(train_path), Path(checkpoint_path)), read(valid_path))
    if dist.get_rank() == 0:
        print(f"mean squared error {error:.8f} on {rows} rows")
    dist.destroy_process_group()
