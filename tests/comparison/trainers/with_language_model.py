"""One update of a tiny Llama on packed documents, by the Trainer and by TRL's, beside the same done by hand."""

import json
import os

import numpy as np
import torch
import transformers
import trl

import feedline as fl
from feedline.lm import Causal
from feedline.torch import HuggingFaceTrainerMixin
from tests.comparison.trainers.job import folder
from tests.launch import leave
from tests.lm.tokenizing import tokenizer

rng = np.random.default_rng(0)
ids = [rng.integers(1, 64, length) for length in [16] * 3 + [9, 7] * 4 + [4]]
labels = [np.where(np.arange(len(each)) < rng.integers(1, len(each)), -100, each) for each in ids]
documents = fl.as_dataset({"input_ids": ids, "labels": labels})
packed = documents.pack(["input_ids", "labels"], 16, split=False)  # 8 rows: 2 ranks, accumulating 2 batches of 2


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=300, initializer_range=0.5, **sizes))


def mean_loss(model, rows):
    """Over the labelled tokens of the documents, each alone."""
    counts = [int((row["labels"] != -100).sum()) for row in rows]
    losses = [model(**{name: torch.tensor(row[name])[None] for name in row}).loss for row in rows]
    return sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts)


def weights(model):
    return torch.cat([parameter.detach().ravel() for parameter in model.parameters()]).tolist()


model = llama()
loss = mean_loss(model, documents)
loss.backward()
torch.optim.SGD(model.parameters(), lr=0.1).step()
found = {"by hand": {"loss": loss.item(), "weights": weights(model)}}
found["by hand"] |= dict.fromkeys(["packed", "loader", "unpacked"], mean_loss(model, documents[:5]).item())

for base, config in (transformers.Trainer, transformers.TrainingArguments), (trl.SFTTrainer, trl.SFTConfig):
    options = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "gradient_accumulation_steps": 2}
    options |= {"use_cpu": True, "bf16": False, "ddp_backend": "gloo", "per_device_eval_batch_size": 2}
    few = documents[:5].pack(["input_ids", "labels"], 16, split=False)
    valid = {
        "packed": few,
        "loader": fl.DataLoader(documents[:5], 2, batch_fn=Causal(flatten=True), shard="auto", output="torch"),
        "unpacked": documents[:5],
    }
    trainer = type("Trainer", (HuggingFaceTrainerMixin, base), {})(
        model := llama(),
        config(folder() / base.__name__, num_train_epochs=1, logging_steps=1, **options),
        train_dataset=fl.DataLoader(packed, 2, shuffle=True, batch_fn=Causal(), shard="auto", output="torch"),
        eval_dataset=valid,
        processing_class=transformers.TokenizersBackend(tokenizer_object=tokenizer(), eos_token="</s>"),
    )
    result = {"loss": trainer.train().training_loss, "weights": weights(model)}
    metrics = trainer.evaluate()
    assert trainer.evaluate(valid["loader"])["eval_loss"] == metrics["eval_loader_loss"]
    found[base.__name__] = result | {name: metrics[f"eval_{name}_loss"] for name in valid}

(folder() / f"update-{os.environ['LOCAL_RANK']}.json").write_text(json.dumps(found))
leave()
