import transformers

from feedline.torch import HuggingFaceTrainerMixin
from tests.comparison.trainers.job import EPOCHS, Line, Run, folder, valid_rows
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


train("unbroken")
for step in (2, 7, 10):
    train(f"batch{step}", f"unbroken/checkpoint-{step}")
train("by-epoch", save_strategy="epoch")
train("epoch10", "by-epoch/checkpoint-10")
# An epoch of five batches is then three updates, so the fourth ends with the seventh batch.
train("accumulated", gradient_accumulation_steps=2)
train("accumulated7", "accumulated/checkpoint-4", gradient_accumulation_steps=2)
leave()
