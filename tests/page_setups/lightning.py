import atexit
import os
import sys

import lightning as L
import torch

import feedline as fl

RANKS = 2
os.environ["CUDA_VISIBLE_DEVICES"] = ""
# Lightning keeps its process group, whose threads can abort the interpreter's exit.
atexit.register(lambda: os._exit(hasattr(sys, "last_value")))


class Line(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        return (self.layer(batch["x"]) - batch["x"]).square().mean()

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


train_rows, valid_rows = fl.as_dataset({"x": torch.linspace(0, 1, 200)[:, None].numpy()}).split([3, 1])
model, checkpoint = Line(), None
