import torch
import transformers

import feedline as fl
from feedline.torch import HuggingFaceTrainerMixin
from tests.comparison.trainers.job import EPOCHS, VALID_ROWS, Line, Run, folder, valid_rows
from tests.launch import leave


class Trainer(HuggingFaceTrainerMixin, transformers.Trainer):
    pass


def train(name, checkpoint=None, **options):
    run = Run()
    arguments = transformers.TrainingArguments(
        folder() / name,
        num_train_epochs=EPOCHS,
        learning_rate=0.1,
        save_steps=1,
        use_cpu=True,
        ddp_backend="gloo",
        report_to="none",
        disable_tqdm=True,
        include_for_metrics=["inputs"],
        **options,
    )
    model = Line(run)
    model.main_input_name = "ids"
    trainer = Trainer(
        model,
        arguments,
        train_dataset=run.loader(),
        eval_dataset=valid_rows(),
        compute_metrics=lambda result: {"mean_id": result.inputs.mean()},
    )
    trainer.train(checkpoint and str(folder() / checkpoint))
    run.save(name, model, mean_id=trainer.evaluate()["eval_mean_id"])
    trainer.accelerator.wait_for_everyone()


def evaluate():
    run, rows = Run(), valid_rows()
    model = Line(run).eval()
    model.main_input_name = "ids"
    (whole,) = fl.DataLoader(rows, VALID_ROWS, shard=False, output="torch")
    loaders = {
        "uneven": (rows, 4, {}),
        "filled": (rows, 4, {"fill_last": "real"}),
        "mostly-filled": (rows, 5, {"fill_last": "real"}),  # in the last step, one rank has no row
        "unsharded": (rows, 4, {"shard": False}),
        "stream": (fl.Stream.from_generator(lambda seed: iter(rows)), 4, {}),
        "by-batch": (rows, 4, {}),
    }
    found = {}
    for kind, (source, size, options) in loaders.items():
        ids = []

        def metrics(result, compute_result=None, ids=ids):
            ids += torch.as_tensor(result.label_ids).tolist() if compute_result is not None else result.inputs.tolist()
            return {"last": int(compute_result is not False)}

        by_batch = kind == "by-batch"
        if by_batch:  # there the metrics get only this rank's inputs
            source = source.map(lambda row: {**row, "labels": row["ids"]})
        arguments = transformers.TrainingArguments(
            folder(), use_cpu=True, ddp_backend="gloo", include_for_metrics=["inputs"], batch_eval_metrics=by_batch
        )
        loader = fl.DataLoader(source, size, **{"shard": "auto", "output": "torch", **options})
        result = Trainer(model, arguments, eval_dataset=loader, compute_metrics=metrics).evaluate()
        assert result["eval_last"] == 1
        alone = model(whole["ids"], whole["ids" if by_batch else "labels"])["loss"].item()
        found[kind] = {"ids": ids, "loss": result["eval_loss"], "alone": alone}
    run.save("evaluated", model, checkpoint=str(folder() / "unbroken/checkpoint-7"), **found)


train("unbroken")
evaluate()
for step in (2, 7, 10):
    train(f"batch{step}", f"unbroken/checkpoint-{step}")
train("by-epoch", save_strategy="epoch")
train("epoch10", "by-epoch/checkpoint-10")
# An epoch of five batches is then three updates, so the fourth ends with the seventh batch.
train("accumulated", gradient_accumulation_steps=2)
train("accumulated7", "accumulated/checkpoint-4", gradient_accumulation_steps=2)
leave()
