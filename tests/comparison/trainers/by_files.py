"""One of the trainers on ranks that read their own shares: unbroken and then resumed, or only resumed."""

import os
import sys

import torch

import feedline as fl
from tests.comparison.trainers.job import BATCH, Line, Run, folder
from tests.launch import leave

STEPS, PASSES, SAVED = 5, 3, 7


def loader_of(steps):
    rows = fl.stream(folder() / "rows")
    options = {"shard": "auto", "shard_by": "files", "gather_state": True, "shuffle_buffer": 8, "output": "torch"}
    return fl.DataLoader(rows, BATCH, shuffle=True, steps=steps, **options)


def with_lightning(run, loader, saved, resumes):
    import lightning as L

    class Module(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.line = Line(run)

        def training_step(self, batch):
            return self.line(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    saving = L.pytorch.callbacks.ModelCheckpoint(saved, "{step}", save_top_k=-1, every_n_train_steps=SAVED)
    options = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": not resumes}
    options |= {"devices": int(os.environ["WORLD_SIZE"]), "callbacks": [] if resumes else [saving]}
    trainer = L.Trainer(accelerator="cpu", strategy="ddp", max_epochs=PASSES, **options)
    trainer.fit(model := Module(), loader, ckpt_path=saved / f"step={SAVED}.ckpt" if resumes else None)
    return model


def with_accelerate(run, loader, saved, resumes):
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), Line(run)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
    accelerator.register_for_checkpointing(loader)
    if resumes:
        accelerator.load_state(saved)
    for _ in range(loader.epoch, PASSES):
        for batch in loader:
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
            if not resumes and len(run.notes["batches"]) == SAVED:
                accelerator.save_state(saved)
    return model


def with_transformers(run, loader, saved, resumes):
    import transformers

    from feedline.torch import HuggingFaceTrainerMixin

    class Trainer(HuggingFaceTrainerMixin, transformers.Trainer):
        pass

    options = {"use_cpu": True, "ddp_backend": "gloo", "report_to": "none", "disable_tqdm": True}
    options |= {"save_steps": SAVED, "save_strategy": "no" if resumes else "steps", "learning_rate": 0.1}
    arguments = transformers.TrainingArguments(saved, num_train_epochs=PASSES, **options)
    trainer = Trainer(model := Line(run), arguments, train_dataset=loader)
    trainer.train(str(saved / f"checkpoint-{SAVED}") if resumes else None)
    return model


if __name__ == "__main__":
    train = globals()[f"with_{sys.argv[2]}"]
    for name in sys.argv[3:]:  # such as "laps-unbroken"
        kind, _, what = name.partition("-")
        run = Run()
        with loader_of(STEPS if kind == "laps" else None) as loader:
            run.save(name, train(run, loader, folder() / kind, what != "unbroken"))
        torch.distributed.barrier()
    leave()
