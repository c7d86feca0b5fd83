import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torchmetrics import MeanMetric

import feedline as fl
from tests.comparison.trainers.job import BATCH, EPOCHS, ROWS, Line, Run, folder, row, valid_rows
from tests.launch import leave


class Module(L.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.line, self.mean_id = Line(run), MeanMetric()

    def training_step(self, batch):
        return self.line(**batch)["loss"]

    def validation_step(self, batch):
        self.mean_id.update(batch["ids"])
        self.log("mean_id", self.mean_id)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(name, checkpoint=None, callbacks=(), loader=None):
    run = Run()
    model = Module(run)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": bool(callbacks)}
    trainer = L.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=EPOCHS, callbacks=[*callbacks], **quiet
    )
    valid = fl.DataLoader(valid_rows(), BATCH, shard="auto", output="torch")
    trainer.fit(model, run.loader() if loader is None else loader, valid, ckpt_path=checkpoint)
    run.save(name, model, mean_id=trainer.callback_metrics["mean_id"].item())


moments = {
    "batch": {"every_n_train_steps": 1},
    "epoch": {"every_n_epochs": 2, "save_on_train_epoch_end": True},
    "validation": {"save_on_train_epoch_end": False},
}
fit(
    "unbroken",
    callbacks=[ModelCheckpoint(folder() / name, "{step}", save_top_k=-1, **when) for name, when in moments.items()],
)
for moment, step in [("batch", 2), ("batch", 7), ("batch", 10), ("epoch", 10), ("validation", 10)]:
    fit(f"{moment}{step}", folder() / moment / f"step={step}.ckpt")

stream = fl.Stream.from_generator(lambda seed: map(row, range(ROWS)))
fit("stream", loader=fl.DataLoader(stream, BATCH, shuffle=True, shard="auto", output="torch"))
leave()
