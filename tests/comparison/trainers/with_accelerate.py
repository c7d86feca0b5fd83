import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device

import feedline as fl
from feedline.torch import DataLoader
from tests.comparison.trainers.job import BATCH, EPOCHS, Line, Run, folder, valid_rows
from tests.launch import leave


def train(name, checkpoint=None):
    accelerator, run = Accelerator(cpu=True), Run()
    model = Line(run)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model, optimizer, loader = accelerator.prepare(model, optimizer, run.loader(device=accelerator.device))
    accelerator.register_for_checkpointing(loader)
    if checkpoint:
        accelerator.load_state(folder() / checkpoint)
    for epoch in range(loader.epoch, EPOCHS):
        for batch in loader:
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
            if not checkpoint:
                accelerator.save_state(folder() / f"batch{epoch * len(loader) + loader.step}")
        if not checkpoint:
            accelerator.save_state(folder() / f"epoch{loader.epoch * len(loader)}")

    ids = []
    for batch in fl.DataLoader(valid_rows(), BATCH, shard="auto", fill_last="real", output="torch"):
        gathered, real = accelerator.gather((batch["ids"], batch["real"]))
        ids += gathered[real].tolist()
    run.save(name, model, mean_id=sum(ids) / len(ids))
    accelerator.wait_for_everyone()


def train_with_drop_in(name, checkpoint=None):
    accelerator, run = Accelerator(cpu=True), Run()
    model, rows = Line(run), run.rows()
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
    sampler = torch.utils.data.DistributedSampler(rows, accelerator.num_processes, accelerator.process_index)
    loader = DataLoader(rows, BATCH, sampler=sampler)
    accelerator.register_for_checkpointing(loader)
    if checkpoint:
        accelerator.load_state(folder() / checkpoint)
    for epoch in range(loader.state_dict()["epoch"], EPOCHS):
        sampler.set_epoch(epoch)
        for batch in loader:
            accelerator.backward(model(**send_to_device(batch, accelerator.device))["loss"])
            optimizer.step()
            optimizer.zero_grad()
            if not checkpoint:
                accelerator.save_state(folder() / f"drop_in{len(run.notes['batches'])}")
    run.save(name, model)
    accelerator.wait_for_everyone()


train_with_drop_in("drop_in")
for checkpoint in ["drop_in7", "drop_in10"]:
    train_with_drop_in(checkpoint, checkpoint)
train("unbroken")
for checkpoint in ["batch2", "batch7", "batch10", "epoch10"]:
    train(checkpoint, checkpoint)
leave()
