"""What the trainers' scripts share. Each trains once unbroken, and then again from some of its checkpoints."""

import json
import os
import sys
from pathlib import Path

import torch

import feedline as fl

ROWS, VALID_ROWS, BATCH, STEPS, EPOCHS = 37, 11, 4, 5, 3  # STEPS is for two ranks


class Run:
    """Notes which rows the loader reads, and which reach the model."""

    def __init__(self):
        self.notes = {"read": [], "batches": []}

    def rows(self):
        def read(index):
            self.notes["read"].append(int(index))
            return row(index)

        return fl.as_dataset(range(ROWS)).map(read)

    def loader(self, **options):
        return fl.DataLoader(self.rows(), BATCH, shuffle=True, shard="auto", output="torch", num_workers=0, **options)

    def save(self, name, model, **more):
        weights = torch.cat([parameter.detach().ravel() for parameter in model.parameters()]).tolist()
        notes = self.notes | more | {"weights": weights}
        (folder() / f"{name}-{os.environ.get('LOCAL_RANK', 0)}.json").write_text(json.dumps(notes))


class Line(torch.nn.Module):
    def __init__(self, run):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.run = torch.nn.Linear(1, 1), run

    def forward(self, ids, labels):
        if self.training:
            self.run.notes["batches"].append(ids.tolist())
        logits = self.layer(ids[:, None] / ROWS)[:, 0]
        return {"loss": ((logits - labels) ** 2).mean(), "logits": logits}


def row(index):
    return {"ids": int(index), "labels": int(index) % 3}


def valid_rows():
    return fl.as_dataset([row(index) for index in range(VALID_ROWS)])


def folder():
    return Path(sys.argv[1])
